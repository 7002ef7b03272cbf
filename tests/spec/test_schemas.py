"""Schemas as tools and MCP servers write them."""

import pytest

from simhuman._util.json_data import inline, problem

TEXT = {"type": "string"}


@pytest.mark.parametrize("name", ["definitions", "$defs", "properties"])
def test_an_argument_may_be_named_like_a_keyword(name):
    schema = {"properties": {name: {"$ref": "#/$defs/Text"}}, "additionalProperties": False, "$defs": {"Text": TEXT}}
    assert inline(schema) == {"properties": {name: TEXT}, "additionalProperties": False}
    assert problem({name: "a"}, schema) is None


@pytest.mark.parametrize(
    ("reference", "meant"),
    [("#/properties/to/anyOf/0", TEXT), ("#/$defs/a~1b%20c", TEXT), ("#/$defs/anything", {}), ("#/$defs/gone", {})],
)
def test_a_reference_may_point_anywhere_in_its_schema(reference, meant):
    fields = {"to": {"anyOf": [TEXT, {"type": "null"}]}, "cc": {"$ref": reference}}
    assert inline({"properties": fields, "$defs": {"a/b c": TEXT, "anything": True}})["properties"]["cc"] == meant


def test_a_schema_is_read_by_the_draft_that_it_names():
    pair = {"$schema": "http://json-schema.org/draft-07/schema#", "items": [TEXT, {"type": "integer"}]}
    assert problem(["a", 1], pair) is None
    assert "is not of type 'integer'" in problem(["a", "b"], pair)
