"""What the words round a number say it is. The nearest one counts, be it prose, a label or a JSON key."""

import re

TELLING = PHONE, CARD, SSN, RRN, DNI = "phone", "card", "ssn", "rrn", "dni"
DENYING = VERSION, OTHER, ID = "version", "other", "id"  # a bare "ID" may be a person's
OF_THINGS = VERSION, OTHER
TALK, ASIDE = "talk", "aside"  # weaker hints: that it is a phone, and that it is not
REACH = 56

_WORDS = {
    PHONE: "phone phones telephone tel tels telf telfs telef tlf tlfno tfno tfn mobile cell cellphone landline fax "
    "whatsapp msisdn phonenumber teléfono teléfonos telefono móvil movil celular cel "
    "전화 연락처 휴대폰 핸드폰 팩스 고객센터",
    TALK: "call calls called calling dial ring text sms message messages reach contact answering office desk home "
    "llama llame llamar llámame llámeme llamarme contacto contactar 연락 문의 문자",
    CARD: "card cards cc pan visa mastercard amex maestro tarjeta 카드",
    SSN: "ssn",
    RRN: "rrn 주민 외국인등록",
    DNI: "dni nif nie",
    ASIDE: "account cuenta 계좌",
    VERSION: "version versions ver v release build firmware upgrade upgraded section versión 버전",
    ID: "id ids",
    OTHER: "order orders invoice tracking shipment ticket ref reference sku item product part serial isbn issn "
    "ean upc barcode transaction txn receipt confirmation booking reservation routing policy case code zip "
    "postcode license licence total amount price balance count size bytes offset seed pid port line lines timestamp "
    "time ts date created updated duration trace hash pedido factura seguimiento referencia código importe "
    "uid session batch job task run seq req request event msg key epoch inode rows span conn ns ms "
    "nhc nass cipa col episodio cp 주문 송장 사업자 사번 학번 접수 금액 사건 문서 면허 처방 보험 법인",
}
_CUES = {word: cue for cue, words in _WORDS.items() for word in words.split()} | {
    **{f"{whose} number": TALK for whose in ("my", "his", "her", "your")},
    **{f"{whose} {number}": TALK for whose in ("mi", "tu", "su") for number in ("número", "numero")},
    "제 번호": TALK,
    "social security": SSN,
    "resident registration": RRN,
}
PHONE_OR_SSN = "|".join(word for word, cue in _CUES.items() if cue in (PHONE, TALK, SSN))
CARD_WORDS = _WORDS[CARD].replace(" ", "|")
_FILLERS = {"number", "numbers", "num", "no", "nr", "n", "is", "was", "número", "numero", "es", *"번호는은가이"}
# Korean words and phrases are found wherever they stand; others as whole words, or as parts of a camelCase one.
_LOOSE = "|".join(rf"\b{word}" if word < "가" else word for word in _CUES if " " in word or word >= "가")
_words = re.compile(rf"(?i:{_LOOSE})|[A-Z]?[a-záéíóúñ]+|[A-ZÁÉÍÓÚÑ]+|[가-힣]").findall
_TO_END_OF_HEADER = re.compile(r".*(?:[,;\t|]|\w  +)\w+\r?\n").match
_NUMBER_BEFORE = re.compile(r"(?<![\d-])(\d[\d-]*)[,:;]? $").search
_NUMBER = re.compile(r"[\d-]*").match


def cue_before(text: str, start: int) -> str:
    """In "for my order, use …" the order is only an aside; in "my order number is …" it names the number."""
    first, adjacent = max(start - REACH, 0), True
    if header := _TO_END_OF_HEADER(text, first, start):  # which speaks of columns, and not of what comes next
        first = header.end()
    words = reversed(_words(text, first, start))
    for word in words:
        if cue := _CUES.get(word := word.lower()):
            if cue in DENYING and (not adjacent or (cue != VERSION and _follows_another(text, first, start))):
                return ASIDE
            return OTHER if cue == ID and _CUES.get(next(words, "").lower()) == OTHER else cue
        adjacent &= word in _FILLERS
    return ""


def _follows_another(text: str, first: int, start: int) -> bool:
    """In "order 1234, 415-555-0132" the label has had its number. One of the same length would continue a list."""
    earlier, own = _NUMBER_BEFORE(text, first, start), _NUMBER(text, start)
    return bool(earlier and own and abs(len(earlier[1]) - len(own[0])) > 1)
