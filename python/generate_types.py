"""Prints slotwise/types.py, from the OpenAPI description of the control plane that SLOTWISE_CONFIG names."""

import json
import os
import tomllib
import urllib.request
from pathlib import Path
from typing import Any

PLAIN = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}
replica = tomllib.loads(Path(os.environ["SLOTWISE_CONFIG"]).read_text())["replicas"][0]
direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
schemas = json.load(direct.open(f"{replica}/v1/openapi.json"))["components"]["schemas"]
# The command is an argument of its own.
schemas["JobOptions"] = schemas["NewJob"]
del schemas["JobOptions"]["properties"]["command"]
classes: dict[str, str] = {}


def annotation(schema: Any, is_reply: bool) -> str:
    if not isinstance(schema, dict):
        return "Any"
    if "$ref" in schema:
        name = schema["$ref"].rsplit("/", 1)[1]
        return declare(name, is_reply) if "properties" in schemas[name] else annotation(schemas[name], is_reply)
    if choices := schema.get("anyOf") or schema.get("oneOf") or schema.get("allOf"):
        union = " | ".join(dict.fromkeys(annotation(choice, is_reply) for choice in choices))
        return union.replace('"] | Literal[', '", ')
    if words := schema.get("enum") or ("const" in schema and [schema["const"]]):
        return f"Literal[{', '.join(map(json.dumps, words))}]"
    kind = schema.get("type")
    if isinstance(kind, list):
        # A request may give a name or a duration as a number, but a reply always has text.
        kinds = [each for each in kind if not (is_reply and "string" in kind and each in ("number", "integer"))]
        return " | ".join(annotation(schema | {"type": each}, is_reply) for each in kinds)
    if kind == "array":
        return f"list[{annotation(schema.get('items'), is_reply)}]"
    if kind == "object":
        return f"dict[str, {annotation(schema.get('additionalProperties'), is_reply)}]"
    return PLAIN.get(kind or "", "Any")


def declare(name: str, is_reply: bool) -> str:
    """A reply has every field, and a request only those that it needs."""
    if name not in classes:
        schema = schemas[name]
        fields = "".join(f"    {field}: {annotation(it, is_reply)}\n" for field, it in schema["properties"].items())
        classes[name] = f"class {name}(TypedDict{'' if is_reply or schema.get('required') else ', total=False'}):\n{fields}"
    return name


for root, is_reply in ("JobOptions", False), ("Changes", False), ("Job", True), ("Event", True):
    declare(root, is_reply)
print('"""The bodies of the HTTP API. generate_types.py writes this file."""\n')
print("from typing import Any, Literal, TypedDict\n\n")
print("\n\n".join(classes.values()), end="")
