import json
from unicodedata import normalize

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rienda.privacy.names.tagger import shipped
from tests.privacy.helpers import found

# Made in two pieces, so that no scanner takes this file for a leak.
OPENAI_KEY, GITHUB_KEY = "sk-" + "proj-Zx81kLmQ0pRt7VbN3cYw5HgA", "ghp_" + "a1B2c3D4e5F6g7H8i9J0k1L2m3N4o5P6q7R8"
CARD = "4111", "1111", "1111", "1111"


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("PERSON", "Hi, my name is «Maria Lopez» and I need help."),
        ("PERSON", "my name is «john smith» and i lost my card"),
        ("PERSON", "PLEASE SEND IT TO «JOHN SMITH» TODAY"),
        ("PERSON", "Ask «Siobhan O'Brien» whether the report is ready."),
        ("PERSON", "Hola, soy «José García Núñez» y vivo en Madrid."),
        ("PERSON", "«김민수»에게 계약서를 보내 주세요."),
        ("PERSON", "Please tell «김민수» and «Anna Kowalski» that la reunión con «Lucía Fernández» is off."),
        ("PERSON", 'Result: {"customer": "«Jos\\u00e9 Garc\\u00eda»", "status": "paid"}'),
        ("PERSON", '{"body": "{\\"name\\": \\"«\\\\uae40\\\\ubbfc\\\\uc218»\\"}"}'),
        ("PERSON", '{"first_name": "«River»", "last_name": "«Stone»", "product": "Desk Lamp"}'),
        ("PERSON", '{"full_name": "«Dwayne \\"Rocky\\" O\'Neil»"}'),
        ("PERSON", '{"name": "«Marie Curie»", "plan": "basic"}'),
        ("PERSON", "My name is «Michael Jordan», and no, not that one."),
        ("PERSON", "Apellidos: «Castillo Del Río».\nLocalidad: Sevilla."),
        ("PERSON", 'Export\r\n\r\nID;First Name;SURNAME\r\n1;«Sky»;«Page»\r\n\r\n2;«Hope»;"«Bell»"\r\n'),
        ("PERSON", "Import these: surname,plan\n«Page»,basic\n«Bell»,pro"),
        ("PERSON", '{"csv": "surname,plan\\n«Page»,basic\\n«Bell»,pro"}'),
        ("PERSON", "10:11:12 INFO user «Maria Lopez» logged in attempt=1\n10:11:13 WARN mail to «Peter» bounced"),
        ("PERSON", "| name | plan |\n| --- | --- |\n| «Marie Curie» | basic |\n| «Tom Baker» | pro |"),
        ("PERSON", "surname,role\n«Page»,customer\n«Bell»,owner\n«Lane»,user"),
        ("PERSON", " id | last_name\n----+----------\n  1 | «Lane»\n  2 | «Bell»\n(2 rows)"),
        (
            "PERSON",
            "  first_name last_name   plan\n0        «Ivy»      «Lane»  basic\n1        «Ray»      «Bell»    pro",
        ),
        ("PERSON", "id  Last Name  plan\n--  ---------  -----\n1   «Lane»       basic"),
        ("PERSON", '{"columns": ["id", "last_name"], "rows": [[1, "«Lane»"], [2, "«Bell»"]]}'),
        (
            "PERSON",
            "INSERT INTO users (first_name, made, last_name) VALUES ('«Ivy»', now(), '«O''Day»'), ('«Ray»', 1, NULL)",
        ),
        ("PERSON", '{"apellido_paterno": "«Mesa»", "segundo_nombre": "«Sol»", "보내는사람": "«이슬»"}'),
        ("PERSON", "my name is «hope green» and my order is late"),
        ("PERSON", "Hi, I'm «Summer Day». Please tell Mr. «Long» that my daughter «Autumn» is ill."),
        ("PERSON", "Hola, le escribe «Dolores Calle» de recursos humanos."),
        ("PERSON", "제 이름은 «최고운»입니다."),
        ("PERSON", "Tell «Sunny» that I am late, and send it to «Victoria»."),
        ("PHONE_NUMBER", '[["id", "phone"], [7, "«4155550101»"]]'),
        ("PHONE_NUMBER", "   sku       phone\n0   17  «4155550101»\n1   18  «4155550102»"),
        ("PHONE_NUMBER", "Call «(415)  555  0132» or «+44  20  7946  0958»; «010 - 1234 - 5678», «010ㅡ1234ㅡ5679»"),
        *[("CREDIT_CARD", f"Use «{gap.join(CARD)}» please") for gap in ("  ", "\t", " - ", "—", "·", "/", "_", ".")],
        *[("CREDIT_CARD", f"My card is «{gap.join(CARD)}» thanks") for gap in (", ", "\n", "\r\n")],
        ("CREDIT_CARD", "«4111 1111-1111 1111» or «3782  822463  10005» or «5555  5555  5555  4444»  12/29"),
        ("US_SSN", "SSN «536 - 22 - 1234» and ssn «536  22  1235»"),
        ("KR_RRN", "It is «900101 - 1234567»"),
        ("IBAN_CODE", "«ES91  2100  0418  4502  0005  1332» or «ES 91 2100 0418 4502 0005 1332»"),
        ("ES_NIF", "DNI «12 345 678 Z», o «12345678 - Z»"),
        ("API_KEY", f"\x1b[1;31m«{OPENAI_KEY}»\x1b[0m"),
        ("PHONE_NUMBER", json.dumps("phone: \x1b[32m«4155550132»\x1b[m", ensure_ascii=False)),
        ("API_KEY", "MAPS_KEY=«9f8a7bc6d5e4f3a2b1c0d9e8»"),
        ("EMAIL_ADDRESS", "Write to <«ana.ruiz+shop@example.co.uk»>."),
        ("EMAIL_ADDRESS", "메일은«minsu@example.kr»입니다"),
        ("EMAIL_ADDRESS", "GET /unsubscribe?to=«ana%40example.com»&x=1"),
        ("EMAIL_ADDRESS", '{"note": "first line\\n«ana\\u0040example.com»"}'),
        ("EMAIL_ADDRESS", "«an\u200ba@example.com»"),
        ("PHONE_NUMBER", "Try «(415) 555-0132» or «415.555.0133 x12» or «+44 20 7946 0958»."),
        ("PHONE_NUMBER", "Mi móvil es «612345678», o el fijo «915 86 80 00»."),
        ("PHONE_NUMBER", "«010-1234-5678»로 연락 주세요. 또는 «０１０－９８７６－５４３２»"),
        ("PHONE_NUMBER", '{"phoneNumber": «4155550132», "orderNumber": 4155550133}'),
        ("PHONE_NUMBER", "Tel: «030/1234567», Telfs.: «918038014»/«656352534»"),
        ("PHONE_NUMBER", "12 High Street\nLeeds\n«73 19 50 94»\n"),
        ("PHONE_NUMBER", "sku,phone\n4155550133,«4155550132»\n"),
        ("CREDIT_CARD", "Use «4111 1111 1111 1111» 12/29, or «378282246310005»."),
        ("CREDIT_CARD", "For my order, please use «4111111111111111»"),
        ("CREDIT_CARD", "7,«5555555555554444»,12/29"),
        ("PHONE_NUMBER", " ".join(f"«415-555-01{n}»" for n in range(10, 40))),
        ("CREDIT_CARD", "카드번호 «４５１８-２２０９-１１４３-００９９»"),
        ("IBAN_CODE", "Pay «ES91 2100 0418 4502 0005 1332» BY FRIDAY, not «de89370400440532013000»."),
        ("IP_ADDRESS", "Seen from «93.184.216.34»:443 and «2606:4700:4700::1111»."),
        ("US_SSN", "It is «536-22-1234». SSN: «536221235»"),
        ("ES_NIF", "Con «12345678Z», o DNI «12.345.678-A»."),
        ("ES_NIE", "Tengo el «X1234567L»."),
        ("KR_RRN", "번호는 «900101-1234567»이고 («920514-2******»)입니다"),
        ("EMPLOYEE_ID", "«EMP-123456»의 휴가"),
        ("API_KEY", f'KEY = "«{OPENAI_KEY}»"  # or «{GITHUB_KEY}»'),
        ("API_KEY", "client_secret: «9f8a7Bc6d5E4f3a2B1c0d9e8»"),
        ("API_KEY", "AWS_SECRET_ACCESS_KEY=«qHbmzTRwpcKDLE/K7WENG/xPaRfiCYUVNMSPLKEQ»"),
        *[
            ("API_KEY", f"{label}«9f8a7Bc6d5E4f3a2B1c0d9e8»")
            for label in (
                "TOKEN=",
                "/v1?key=",
                "my API key is: ",
                "mi clave de API es ",
                "API 키는 ",
                "Authorization: Basic ",
            )
        ],
        ("US_SSN", "Tax ID: «536-22-1234»"),
        ("ES_NIF", '{"user_id": "«12345678Z»"}'),
        ("PHONE_NUMBER", "Order 123456, «415-555-0132»"),
        ("PHONE_NUMBER", "Su número es «698765432»"),
        ("PHONE_NUMBER", "/find?phone=«%2B14155550132»&page=2"),
        ("PERSON", "/find?first_name=«river»&last_name=«de+la+pe%C3%B1a»"),
        ("PERSON", "plan: basic\nlast_name: «brown»\n"),
        ("PERSON", '"«Okafor, Chinedu»" <okafor@intranet>'),
        ("PERSON", normalize("NFD", "«김민수»에게 계약서를 보내 주세요.")),
        (
            "PERSON",
            json.dumps(normalize("NFD", "(김민수에게 보내 주세요)"))
            .replace("(", "(«")
            .replace("\\u110b", "»\\u110b", 1),
        ),
        ("EMAIL_ADDRESS", normalize("NFD", "Escribe a «josé@example.es» mañana")),
    ],
)
def test_finds(kind, text):
    wanted = [(kind, piece.split("»")[0]) for piece in text.split("«")[1:]]
    plain = text.replace("«", "").replace("»", "")
    assert found(plain) == wanted
    assert found(plain, names=False) == [each for each in wanted if each[0] != "PERSON"]


@pytest.mark.parametrize(
    "text",
    [
        "Who was Marie Curie?",
        "¿Quién fue Gabriel García Márquez?",
        "Did Alexander the Great, J.K. Rowling or salvador dali ever meet Martin Luther King Jr.?",
        "세종대왕의 업적을 알려줘.",
        "이순신은 누구인가요?",
        "Order 4111111111111111 and order #1234567890 shipped; tracking number 9400 1000 0000 0000 0000 00.",
        "2026-01-04T11:30:18.123456Z 2026-01-04 11:30:18 1767526218 1767526218123 04.01.2026 1990-2020",
        "GET /users/1234/567890 on 2026/01/04, 12/31/2025, step 1200/4500000",
        "Version 1.2.3.4, numpy==1.26.4.1, Chrome/120.0.0.0, v10.15.7",
        "550e8400-e29b-41d4-a716-446655440000 12345678-1234-5678-1234-567812345678",
        "127.0.0.1 10.0.0.12 192.168.1.1 0.0.0.0 255.255.255.0 ::1 fe80::1",
        "from jackson.core import mark_done\nuser_id = Alice.load(john_smith)\nopen('/home/maria/notes.txt')",
        "git@github.com:org/repo.git icon@2x.png react@18.2.0 @pytest.fixture",
        '{"Maria": 1, "first_name": null, "last_name": "string", "email": ""}',
        '{"name": "Wireless Keyboard", "price": 1234567.89, "item_id": "6117189161"}',
        'FIELDS = [\n    "first_name",\n    "email",\n    "age",\n]\ndef f(\n    surname, age,\n    city, plan,\n):',
        '20261008-137994 INFO [jaeger] "GET /api/calls/4938 HTTP/1.1" 404 211689 7799 nginx:1.25.3.1\n'
        '20261008-137995 WARN service=loki Max retries exceeded "GET /cards/1497779303833896" uid: 604403186270726523',
        "name,price\nDesk Lamp,12\nOffice Chair,80\n",
        "The sum of 12 15 18 21 is less than 1 000 000 or 1.234.567, and pi is 3.14159265.",
        "api_key = load_key_from_the_environment(); task-management-dashboard-v2; sk-learn-is-not-a-key-at-all",
        "order id: 536-22-1234, order_id=12345678Z, orders 4111111111111111, 4012888888881881",
        "save(last_name=other)\nlast_name: str\nfirst_name=given\ntoken = getAPIKeyFromAWSSecretsManager()",
        "100%25 of %c3 is %20s, 5%e4 or %ff%ff",
        "Sunny",
        "Paris",
        "Tell me about Paris",
        "It's Sunny in Paris today, with a high of 24.",
        "Plan a 3-day trip to Florence and Siena.",
        '{"location": "Austin", "forecast": ["Sunny"], "brand": "Calvin Klein", "language": "Julia"}',
        "My name is not important. My name is on the list. This is Great News. Dear Hiring Manager,",
        "Solve 1200 - 350 - 4200 and 100 - 20 - 3000 for [4111, 1111, 1111, 1111], with 10 000 000 Z.",
        "  PID  VSZ   RSS\n  415  555  1320  1234\n 4111  1111  1111  1111  2048",
        'fields = (("first_name", "last_name"), ("email", "city"))',
        '{"next_page_token": "CiAKGjBpNDd2Nmp2Zml2cXRwYjBpOXA"}',
        "Remitido por: Jefe de la Unidad de Oncología; según ella, la masa de la paciente ha crecido.",
        "Mark the ticket as done. Will it arrive by May?",
        "안녕하세요, 주문한 상품의 배송 상태를 알려 주세요.",
        "PERSON_0123456789ab wrote to EMAIL_ADDRESS_411111111117.",
    ],
)
def test_leaves_alone(text):
    assert found(text) == []


def test_a_name_is_found_wherever_a_long_text_is_cut_into_windows():
    filler = "The parcel left the depot on time and nothing else happened. " * 140
    for cut in range(7870, 8220, 9):
        text = f"{filler[:cut]}. Please call Maria Lopez today. {filler[:400]}"
        assert found(text) == [("PERSON", "Maria Lopez")]


def test_a_long_row_of_names_is_masked_whole():
    text = "Guests: " + "Maria Lopez Peter Novak Anna Kowalski John Smith " * 9
    assert " ".join(name for _, name in found(text)) == text[8:-1]


def test_many_values_are_all_found_again():
    people = [{"last_name": f"Qu{a}{b}{c}x"} for a in "abcdefghij" for b in "klmnopqrst" for c in "aeiou"]
    text = json.dumps(people) + " ".join(f"file_{person['last_name']}.txt" for person in people)
    assert len(found(text)) == 2 * len(people)


@settings(max_examples=150)
@given(
    st.lists(
        st.sampled_from(["Maria", "rich", "Will", "José", "the", "ANA", "le", "x", "7", *" \t\n.#’\u00a0😀김"])
    ).map("".join)
)
def test_remembered_words_give_the_networks_own_answer(text):
    tagger = shipped()
    is_doubtful = tagger._network.doubtful(tagger._alphabet.read(text)).any()
    assert tagger._vocabulary.may_hold_name(text) == (is_doubtful or "김" in text)
