"""What the words round a number say it is. The nearest one counts, be it prose, a label or a JSON key."""

import re

PHONE, TALK, CARD, SSN, RRN, DNI, VERSION, OTHER = "phone", "talk", "card", "ssn", "rrn", "dni", "version", "other"
REACH = 56

_WORDS = {
    PHONE: "phone phones telephone tel tels telf telfs telef tlf tlfno tfno tfn mobile cell cellphone landline fax "
    "whatsapp msisdn phonenumber teléfono teléfonos telefono móvil movil celular "
    "전화 연락처 휴대폰 핸드폰 팩스 고객센터",
    TALK: "call calls called calling dial ring text sms message messages reach contact answering office desk home "
    "llama llame llamar llámame llámeme llamarme contacto contactar 연락 문의 문자",
    CARD: "card cards cc pan visa mastercard amex maestro tarjeta 카드",
    SSN: "ssn",
    RRN: "rrn 주민 외국인등록",
    DNI: "dni nif nie",
    VERSION: "version versions ver v release build firmware upgrade upgraded section versión 버전",
    OTHER: "order orders invoice tracking shipment ticket id ids ref reference sku item product part serial isbn ean "
    "upc barcode transaction txn receipt confirmation booking reservation account routing policy case code zip "
    "postcode license licence total amount price balance count size bytes offset seed pid port line lines timestamp "
    "time ts date created updated duration trace hash pedido factura seguimiento referencia código cuenta importe "
    "nhc nass cipa col episodio cp 주문 송장 계좌 사업자 사번 학번 접수 금액 사건 문서 면허 처방 보험 법인",
}
_CUES = {word: cue for cue, words in _WORDS.items() for word in words.split()} | {
    "my number": TALK,
    "mi número": TALK,
    "mi numero": TALK,
    "제 번호": TALK,
    "social security": SSN,
    "resident registration": RRN,
}
# Korean words and phrases are found wherever they stand; others as whole words, or as parts of a camelCase one.
_LOOSE = "|".join(word for word in _CUES if " " in word or word >= "가")
_words = re.compile(rf"(?i:{_LOOSE})|[A-Z]?[a-záéíóúñ]+|[A-ZÁÉÍÓÚÑ]+").findall
_label_after = re.compile(r"[ (-]{1,3}(?i:mobile|cell|fax|office|home|work|phone|móvil)\b(?!:)").match


def cue_before(text: str, start: int) -> str:
    for word in reversed(_words(text, max(start - REACH, 0), start)):
        if cue := _CUES.get(word.lower()):
            return cue
    return ""


def is_labelled_phone(text: str, end: int) -> bool:
    return bool(_label_after(text, end))
