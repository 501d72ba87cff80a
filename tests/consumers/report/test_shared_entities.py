from tests.consumers.report.samples import alert, drawing_of, page, result
from tests.consumers.report.test_drawing import overlap


def ring_on(device, code="shared_entity"):
    made = alert(["AX", "BX", "CA", "DY"], code)
    for record in made["evidence"]:
        record["entities"] = {"device": device, "ip": record["src"]}
        record["attributes"] = {"channel": "web"}
    return made


def test_a_shared_entity_is_drawn_left_of_its_accounts_with_a_line_to_each():
    drawing = drawing_of(ring_on("D-17"))
    (entity,) = drawing.entities
    assert (entity.text, len(entity.lines)) == ("device D-17", 4)
    assert all(entity.box.centre.real < node.box.centre.real for node in drawing.nodes)
    assert not overlap([entity.box, *(node.box for node in drawing.nodes)])


def test_an_entity_that_no_reason_names_is_not_drawn():
    assert drawing_of(ring_on("D-17", "fan_in")).entities == []


def test_the_page_shows_attributes_and_entities_as_text():
    html = page(result(alerts=[ring_on("<b>D</b>")]))
    assert "<i>channel</i> web" in html
    assert "device &lt;b&gt;D&lt;/b&gt;" in html
    assert "<b>D" not in html
