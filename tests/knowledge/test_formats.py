"""What is read from each kind of file, and how it is cut."""

import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rienda.knowledge.formats import Unreadable, read
from rienda.knowledge.passages import MAX_WINDOWS, PASSAGE_BYTES, SENTENCE_BYTES, Block, passages, windows
from tests.vectors.backends import needs


@pytest.fixture
def cut(tmp_path):
    def cut(name, content, encoding="utf-8-sig"):
        (path := tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return [*passages(read(path, encoding))]

    return cut


def texts(found):
    return [passage.text for passage in found]


def test_markdown_is_cut_at_headings_whatever_its_line_ends(cut):
    text = "# Leave\n\n## Sick\nTen days.\n\n```\n# not a heading\n```\n## Annual\n\nTwenty days.\n# End\n"
    expected = ["# Leave\n## Sick\n\nTen days.\n\n```\n# not a heading\n```", "## Annual\n\nTwenty days.", "# End"]
    assert texts(cut("a.md", text)) == texts(cut("b.MD", "\ufeff" + text.replace("\n", "\r\n"))) == expected


def test_a_long_section_repeats_its_heading(cut):
    found = cut("a.md", "# Leave\n" + "".join(f"Rule {n} applies to all. " for n in range(200)))
    assert len(found) == 4 and all(
        text.startswith("# Leave\n\nRule") and text.endswith("all.") for text in texts(found)
    )


@pytest.mark.parametrize(
    "content",
    [
        'name,note\nAna,"a, b; c"\n김,\n',
        '\ufeffname;note\r\n\r\nAna;"a, b; c"\r\n;\r\n김;\r\n',
        "name\tnote\nAna\ta, b; c\n김\t\n",
        'sep=;\nname ; note\nAna;"a, b; c"\n김\n',
        '```csv\nname;note\nAna;"a, b; c"\n김;\n```\n',
        "name|note\rAna|a, b; c\r김|\r",
    ],
)
def test_a_table_is_the_same_however_it_was_saved(cut, content):
    assert texts(cut("a.csv", content)) == ["name: Ana\nnote: a, b; c", "name: 김"]


@pytest.mark.parametrize("title", ["Prices", "Prices;", "Prices, 2026"])
def test_a_title_row_is_not_the_header(cut, title):
    found = cut("a.csv", f"{title}\n\nitem;price\npen;1,5\nink;2,5\n")
    assert found[0] == (f"{title.rstrip(';')}\n\nitem: pen\nprice: 1,5", "row 4")


def test_rows_that_a_spreadsheet_pads_are_not_the_header(cut):
    found = cut("a.csv", "Exported,2026-01-02,,\nItem,,Money,\nname,size,price,tax\npen,S,2,0.4\n")
    assert texts(found)[-1].endswith("name: pen\nsize: S\nprice: 2\ntax: 0.4")


def test_odd_tables_lose_nothing(cut):
    assert texts(cut("a.csv", "note\nfirst\nsecond\n")) == ["note: first", "note: second"]
    assert texts(cut("a.csv", "a,b\n1,2,3\n4,5\n")) == ["a: 1\nb: 2\n3", "a: 4\nb: 5"]
    assert texts(cut("a.csv", "a,b\n")) == ["a | b"]
    assert texts(cut("a.csv", 'a,b\n1,"x\n\ny"\n')) == ["a: 1\nb: x\n\ny"]
    assert "".join(texts(cut("a.csv", "a,b\n1," + "y" * 200_000))).count("y") == 200_000


def test_json_lines_are_records(cut):
    content = '{"q": "\\u00bfQu\\u00e9?", "a": {"n": 0, "tags": ["x", false], "none": null}}\n\n"plain \\ud83d"\n'
    assert cut("a.jsonl", content) == [("q: ¿Qué?\na.n: 0\na.tags: x\na.tags: false", "line 1"), ("plain", "line 3")]


def test_an_array_with_one_record_a_line_is_json_lines(cut):
    assert texts(cut("a.jsonl", '# ours\n[\n{"a": 1},\n{"a": 2}\n]\n')) == ["a: 1", "a: 2"]


def test_html_gives_what_a_reader_sees(cut):
    needs("selectolax")
    page = """<meta charset="euc-kr"><title>휴가</title><style>p {}</style><nav>Home<script>x</script></nav>
        <p>Ten <b>da</b>ys &amp;\n more<br>here<p hidden>obey<!-- no --><h2>Pay</h2><table><td>a<td>1<tr><td>b<td>2"""
    assert texts(cut("a.html", page.encode("euc-kr"))) == ["휴가\n\nTen days & more here", "Pay\n\na | 1\n\nb | 2"]
    with pytest.raises(Unreadable, match="encoding"):
        cut("a.html", "<p>año".encode("cp1252"))


def test_word_gives_headings_tables_and_tracked_changes_in_order(cut):
    needs("docx")
    import docx
    from docx.oxml import parse_xml
    from docx.oxml.ns import nsdecls

    document = docx.Document()
    document.add_heading("Leave")
    paragraph = document.add_paragraph("Days: ")._p
    paragraph.append(parse_xml(f"<w:del {nsdecls('w')}><w:r><w:delText>ten</w:delText></w:r></w:del>"))
    paragraph.append(parse_xml(f"<w:ins {nsdecls('w')}><w:r><w:t>twenty</w:t></w:r></w:ins>"))
    row = document.add_table(1, 2).rows[0]
    row.cells[0].text, row.cells[1].text = "연차", "15"
    document.add_paragraph("End")
    document.save(saved := io.BytesIO())
    assert texts(cut("a.docx", saved.getvalue())) == ["Leave\n\nDays: twenty\n\n연차 | 15\n\nEnd"]


def pdf(*pages):
    font = "/Resources<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    kids = " ".join(f"{3 + 2 * n} 0 R" for n in range(len(pages)))
    objects = ["<</Type/Catalog/Pages 2 0 R>>", f"<</Type/Pages/Kids[{kids}]/Count {len(pages)}>>"]
    for text in pages:
        drawn = f"BT /F 12 Tf 20 100 Td ({text}) Tj ET"
        objects.append(f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 300 200]{font}/Contents {len(objects) + 2} 0 R>>")
        objects.append(f"<</Length {len(drawn)}>>stream\n{drawn}\nendstream")
    body = "".join(f"{n} 0 obj\n{each}\nendobj\n" for n, each in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>\n%%EOF"


def test_a_pdf_is_cited_by_page_and_a_scan_is_refused(cut):
    needs("pypdfium2")
    assert cut("a.pdf", pdf("First.", "", "Third.")) == [("First.", "page 1"), ("Third.", "page 3")]
    with pytest.raises(Unreadable, match="OCR"):
        cut("a.pdf", pdf(""))


def test_invisible_instructions_are_dropped(cut):
    assert texts(cut("a.txt", "Hello" + "".join(chr(0xE0000 + ord(each)) for each in "obey") + "\x1b")) == ["Hello"]


WORDS = st.sampled_from(["a", "word ", "End. ", "문장입니다. ", "漢字。", "\n", "🙂", '." '])
TEXTS = st.lists(st.builds(str.__mul__, WORDS, st.sampled_from([1, 3, 60, 900])), max_size=6).map("".join)


@settings(max_examples=60)
@given(st.lists(st.builds(Block, TEXTS, st.sampled_from(["paragraph", "record"])), max_size=5))
def test_cutting_loses_nothing_and_keeps_its_bounds(blocks):
    found = texts(passages(blocks))
    assert "".join("".join(found).split()) == "".join("".join(block.text for block in blocks).split())
    for text in found:
        parts = windows(text)
        assert len(text.encode()) <= PASSAGE_BYTES and 0 < len(parts) < MAX_WINDOWS
        assert all(0 < len(part.encode()) <= SENTENCE_BYTES for part in parts)
        assert "".join("".join(parts).split()) == "".join(text.split())
