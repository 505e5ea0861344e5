"""The words that the verifier knows, in English, Spanish and Korean. Latin ones are in lower case, without accents.

In a table, a comma ends a group of words that mean the same, and the group's first word names it.
"""


def _table(groups: str) -> dict[str, str]:
    return {word: group.split()[0] for group in groups.split(",") for word in group.split()}


def _words(words: str) -> frozenset[str]:
    return frozenset(words.split())


NUMBERS = _table(
    """0 zero cero, 2 two dos 둘, 3 three tres 셋, 4 four cuatro 넷, 5 five cinco 다섯, 6 six seis 여섯,
    7 seven siete 일곱, 8 eight ocho 여덟, 9 nine nueve 아홉, 10 ten diez, 11 eleven, 12 twelve doce dozen docena,
    13 thirteen trece, 14 fourteen catorce, 15 fifteen quince, 16 sixteen dieciseis, 17 seventeen diecisiete,
    18 eighteen dieciocho, 19 nineteen diecinueve, 20 twenty veinte 스물, 30 thirty treinta 서른,
    40 forty cuarenta 마흔, 50 fifty cincuenta, 60 sixty sesenta, 70 seventy setenta, 80 eighty ochenta,
    90 ninety noventa, 100 hundred cien ciento, 200 doscientos, 300 trescientos, 500 quinientos, 1000 thousand mil,
    1e6 million millon millones, 1e9 billion, 1e12 trillion billon, 1/2 half mitad 절반,
    1st first primer primero primera 첫 첫째 첫번째, 2nd segunda 둘째, 3rd third tercer tercero tercera 셋째,
    4th fourth cuarta 넷째, 5th fifth quinto quinta, 6th sixth sexto sexta, 7th seventh septimo, 8th eighth octavo,
    9th ninth noveno, 10th tenth decimo"""
)
# These are other words too, so they are numbers only before a unit.
COUNTS = _table(
    """1 one a an un una uno 한 일, 2 두 이, 3 세 삼, 4 네 사, 5 오, 6 육, 7 칠, 8 팔, 9 구, 10 열 십, 11 once 열한,
    12 열두, 20 스무 이십, 30 삼십, 40 사십, 50 오십, 100 백, 1000 천, 1/2 medio media 반"""
)

UNITS = _table(
    """ms millisecond milliseconds, second seconds segundo segundos, minute minutes minuto minutos,
    hour hours hora horas, day days dia dias 하루, week weeks semana semanas 일주일, month months mes meses 개월,
    year years ano anos, mm millimeter millimeters millimetres milimetros 밀리미터,
    cm centimeter centimeters centimetre centimetres centimetro centimetros 센티미터 센티,
    meter meters metre metres metro metros 미터, km kilometer kilometers kilometre kilometres kilometro kilometros
    킬로미터, inch inches pulgada pulgadas 인치, foot feet ft pies 피트, yard yards yardas 야드, mile miles milla millas
    마일, mph, kph, mg milligram milligrams miligramo miligramos 밀리그램, mcg microgram micrograms microgramos,
    gram grams gramo gramos 그램, kg kilo kilos kilogram kilograms kilogramo kilogramos 킬로그램 킬로,
    ounce ounces oz onza onzas 온스, pound pounds lb lbs libra libras gbp £ 파운드, ton tons tonne tonnes tonelada
    toneladas, ml milliliter milliliters millilitres mililitro mililitros 밀리리터, liter liters litre litres litro
    litros 리터, gallon gallons galon galones 갤런, cup cups taza tazas 컵, teaspoon teaspoons tsp cucharadita
    cucharaditas 작은술, tablespoon tablespoons tbsp cucharada cucharadas 큰술, celsius centigrade centigrados 섭씨,
    fahrenheit 화씨, kelvin, percent % porciento 퍼센트, dollar dollars dolar dolares usd $ 달러, euro euros eur € 유로,
    yen yenes jpy ¥ 엔화, krw ₩ wones 원화, peso pesos 페소, yuan 위안, cent cents centavos centimos 센트,
    kb kilobyte kilobytes, mb megabyte megabytes 메가, gb gigabyte gigabytes 기가, tb terabyte terabytes 테라"""
)
# Units only after a number.
COUNTERS = _table(
    """second s sec secs 초, minute min mins 분, hour h hr hrs 시간, day d 일 일간, week 주 주일 주간, month 달 개월,
    year yr yrs 년 년간, meter m, gram g, liter l, celsius c, fahrenheit f, krw won 원, yen 엔, 1000 k, am, pm,
    시, 월, 도, 개, 명, 번, 회, 살 세, 배, 층, 잔, 장, 권, 인분, 마리, 만원, 천원, 억"""
)

DATES = _table(
    """january enero, february febrero, march marzo, april abril, mayo, june junio, july julio, august agosto,
    september septiembre, october octubre, november noviembre, december diciembre,
    monday mondays lunes 월요일, tuesday tuesdays martes 화요일, wednesday wednesdays miercoles 수요일,
    thursday thursdays jueves 목요일, friday fridays viernes 금요일, saturday saturdays sabado sabados 토요일,
    sunday sundays domingo domingos 일요일, weekend weekends 주말, weekday weekdays 평일 주중,
    today hoy 오늘 금일, tonight, tomorrow manana 내일, yesterday ayer 어제, anteayer 그제 그저께, anoche 어젯밤, 모레,
    morning 아침, 오전, noon mediodia 정오 점심, afternoon 오후, evening 저녁, night noche 밤, midnight medianoche 자정,
    새벽, 낮, spring primavera 봄 봄철, summer verano 여름 여름철, autumn otono 가을 가을철, winter invierno
    겨울 겨울철,
    올해 금년, 작년 지난해, 내년, daily diario 매일, weekly semanal 매주, monthly mensual 매달 매월,
    yearly annual annually anual 매년"""
)
# Dates only beside a period or another date: "next week", "el lunes pasado".
RELATIVE = _table(
    """this esta este 이번, next coming proximo proxima siguiente viene 다음, last past previous pasado pasada
    anterior 지난 저번, ago hace"""
)
PERIODS = _words("day week month year")

NEGATIONS = _words(
    """not no never none nothing nobody neither nor without except cannot cant dont doesnt didnt isnt wasnt arent
    werent wont hasnt havent hadnt shouldnt wouldnt couldnt unable nunca jamas sin ni nada nadie ningun ninguno
    ninguna tampoco excepto salvo 안 못 금지"""
)
# What is left of "don't" and its like once "not" is split off.
AUXILIARIES = _table(
    """do don, does doesn, did didn, is isn, are aren, was wasn, were weren, has hasn, have haven, had hadn,
    could couldn, should shouldn"""
)
NEGATING_PREFIXES = ("un", "in", "im", "ir", "il", "dis", "de", "des", "non", "anti", "불", "비", "미", "무", "부")

# Each line is a scale; a slash separates its ends. These are stems: a word that begins with one counts, but a Latin
# stem of under five letters must be the whole word's.
SCALES = """
    before antes 이전 전에 / after despues 이후 후에 뒤에
    more most mas mayor / less least fewer menos menor
    max maxim highe large bigge longe 최대 최고 가장큰 / min minim lowe small shorte 최소 최저
    increas raise rais aument sub subir sube 올리 올려 높이 높여 늘리 늘려 증가 인상 / decreas reduc lower disminu bajar
        baj baja 내리 내려 낮추 낮춰 줄이 줄여 감소 인하
    good best better bueno mejor 장점 / bad worst worse malo peor 단점
    buy bought purchas compr 구매 매수 살 사는 / sell sold vend vender 판매 매도 팔
    enabl encend encien 켜 켤 켠 / disabl apag apagar 꺼 끄 끌 끈
    open abr abrir abre 열어 여는 열기 / close cerr cierr 닫
    start begin empez comenz inici 시작 / stop end finish termin deten 종료 중지 끝
    add anadir agreg 추가 / remov delet elimin borr borrar quitar 삭제 제거
    upload 업로드 / download descarg 다운로드
    import 수입 가져오 / export 수출 내보내
    deposit ingres 입금 / withdraw retir 출금 인출
    send sent envi enviar 발신 / receiv recib 수신
    arriv llega 도착 / depart salida 출발
    accept approv allow acept aprob permit 승인 허용 / reject declin deny rechaz deneg 거절 거부 차단
    ascend 오름차순 / descend 내림차순
    above over encima 이상 초과 / below under debajo 이하 미만
    left izquierd 왼쪽 / right derech 오른쪽
    north norte 북쪽 / south sur 남쪽 / east 동쪽 / west oeste 서쪽
    upgrad / downgrad
    encrypt encod 암호화 / decrypt decod 복호화
    cheap barat / expensiv caro
    earli early tempran / late later latest
    on / off
    in inside dentro 실내 / out outside fuera 실외
    up / down
"""

# What marks a word as where something comes from, goes to, or is compared with.
PREPOSITIONS = _table("from desde since de del, to into onto toward towards until a al hacia hasta, than que, by por")
PARTICLES = _table(
    """from 에서 부터 에서부터 로부터 으로부터 에게서 한테서, to 로 으로 까지 에게 한테, than 보다 보다는, not
    말고 대신,
    subject 이 가 께서, object 을 를, and 과 와 랑 이랑 하고 이나, only 만, topic 은 는 에 의 에는 에서는 엔
    이란 란 요"""
)
CONJUNCTIONS = _words("and or vs versus y e o u 또는 아니면 그리고")

# Words that can be added or dropped without changing what is asked.
FILLERS = _words(
    """a an the is are am be do does i me my we us our it its this that these those there of for to in on at about and
    please pls kindly just really exactly actually hi hello hey thanks so some any s
    el la los las un una unos unas lo le de del al en y es son esta estan se me mi mis yo nos hay para sobre acerca
    hola gracias exactamente realmente
    좀 혹시 제발 그 저 나 내 제 저는 나는 제가 내가 나의 저의 것 거 건 게 수 대해 대해서 대한"""
)
# One of these may be dropped, but not replaced by another: "in 3 days", "for 3 days".
LINKS = _table("in, on, at, for, about sobre acerca, of, en, de del, para")
GENDERS = _table("el los un unos del al, la las una unas")
# Small words that are the point when a question ends in them: "log in", "vitamin A", "what time is it".
TELLING_LAST = _words("a an it in on at")
# Small words of which one says something else than the other.
CONTRASTS = (("i", "me"), ("we", "us"), ("me", "le"), ("es", "esta"))
# What an answer may begin or end with, and say nothing by.
PLEASANTRIES = _words(
    """sure ok okay certainly course absolutely great question happy glad help helps hope anything else thank
    claro supuesto vale bueno espero ayude algo mas 물론 물론입니다 감사합니다 안녕하세요"""
)
# A request with one of these is about its own wording, so another wording is another request.
VERBATIM = _words(
    """translate translation spell spelling spelled proofread grammar grammatical rewrite rephrase paraphrase repeat
    verbatim letters syllables anagram palindrome uppercase lowercase capitalize punctuation traduce traducir
    traduccion corrige corregir ortografia gramatica reescribe repite letras silabas deletrea 번역 맞춤법
    띄어쓰기 교정"""
)
LANGUAGES = _table(
    """english the is are my i you what how to of and can does where why it,
    spanish el la los las es mi que como de y puedo cual donde por una en"""
)
# "tell" stands for a request that has no question word of its own, and then means "what".
QUESTION_WORDS = _table(
    """what which whats cual cuales 뭐 무엇 뭔 무슨 어때 어떤가요 어때요, how como 어떻 어떻게 방법 법,
    where donde 어디, when cuando 언제, who whom quien quienes 누구 누가, why porque 왜,
    tell explain describe define 설명"""
)
SYNONYMS = _table(
    """can could puedo puede podria 가능, must should debo debe deberia, your you yours tu tus usted,
    past was were did had fue eran fueron, buy purchase, delete remove erase, begin start, change modify update,
    big large, fix repair, find locate, need require, cost price, author wrote, tall height, make create,
    quiero quisiera gustaria deseo, elimin eliminar borr borrar, compr comprar adquirir, empezar comenzar,
    cambi cambiar modific modificar, restablec restablezc restablecer resetear, cuesta vale precio, autor escribio,
    contrasena clave, 변경 바꾸 바꿔 바꿀, 삭제 지우 지워 지울, 비밀번호 비번, 이메일 메일, 걸리 걸려 걸립니까"""
)

# Ways to ask, and what is left of each.
FRAMES = (
    (r"\b(can|could|would|will) you\b|\bthank you\b|\bpor favor\b|\bme (puedes|podrias)\b|\bpodrias\b", ""),
    (r"\b(tell|show|give) me\b|\blet me know\b|\bdo you know\b|\bi('m| was)? wonder(ing)?\b", "tell"),
    (r"\bi( want| need|'d like| would like) to know\b", "tell"),
    (r"\bi('d| would) like\b", "i want"),
    (r"\b(how|where)( to| (do|can|could|should|would|does) (i|we|you|one)( go about)?)\b", r"\1"),
    (r"\bwhat('s| is| are) the (way|steps|process|procedure) (to|for)\b", "how"),
    (r"\bis it possible (for me )?to\b|\bam i (able|allowed) to\b|\bis there a way to\b|\bmay i\b", "can i"),
    (r"\bhow much (?:does|do) (.+?) cost\b", r"what cost of \1"),
    (r"\b(puedes? )?(decir|indicar|explicar)(me)?\b|\b(dime|digame|sabes|explica|explicame)\b", "tell"),
    (r"\b(quiero|quisiera|necesito|me gustaria) saber\b", "tell"),
    (r"\bde que (manera|forma|modo)\b", "como"),
    (r"\bpor que\b", "why"),
    (r"(^|¿|\btell )que\b|\bcuanto(?= (cuesta|vale)\b)", " what"),
    (r"\bcuanto tiempo\b", "cuanto"),
    (r"\b(como|donde) (?:se )?(?:(?:puedo|puede|podria|podemos|hago para) )?(\w{3,}?)(?:[aei]r|[aeo])\b", r"\1 \2"),
    (r"\bes posible\b", "puedo"),
    (r"(알려|말해|가르쳐) ?(줘|주|줄)\w*( 수 있\w+)?|궁금\w+|알고 싶\w+|(?<=[이가] )어떻게 [되돼됩]\w*", " tell"),
    (r"수 있(나요|어요?|습니까|을까요?|니|는지)", "가능"),
)
# What Korean adds to a word: endings of verbs and of questions, from which a request's politeness comes.
ENDINGS = _words(
    """입니까 인가요 인가 인지 이야 야 예요 이에요 에요 이죠 죠 지 지요 니 냐 나 나요 까 까요 습니까 습니다
    입니다 세요 십시오
    어 어요 아 아요 는지 는가 는데 려면 으려면 면 게 기 고 줘 주세요 줄래 주십시오 다 가요 들
    하 해 해요 할 한 합니까 합니다 해야 돼 되 돼요 됩니까 될까"""
)
# No noun of two syllables is likely to end in these, so they may leave a stem of one.
SURE_ENDINGS = _words("은 는 을 를 에 에서 으로 에는 이랑 까지 부터 보다 나요 야 예요 어요 아요 습니다 습니까 으려면")
