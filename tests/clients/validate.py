"""validate.py SCHEMA FILE... checks each JSON value in the files, and also refuses a field that the schema lacks."""

import json
import sys

from jsonschema import Draft202012Validator


def closed(part):
    """The published schema admits new fields, since later releases add some."""
    if part.get("type") in ("object", ["object", "null"]) and "properties" in part:
        part["additionalProperties"] = False
    return part


def values(text):
    while text := text.lstrip():
        value, end = json.JSONDecoder().raw_decode(text)
        yield value
        text = text[end:]


with open(sys.argv[1]) as file:
    schema = json.load(file, object_hook=closed)
Draft202012Validator.check_schema(schema)
validator, checked = Draft202012Validator(schema), 0
for name in sys.argv[2:]:
    with open(name) as file:
        for value in values(file.read()):
            validator.validate(value)
            checked += 1
print(checked)
