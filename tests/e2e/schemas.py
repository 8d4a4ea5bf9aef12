"""Generates schemas, and has a model with random weights write under them."""

import json

import jsonschema
from tiny_model import spell

# Without these it would rarely close what it opens.
NUDGES = {'"': 3.5, "}": 2, "]": 1.5, ",": 2.5, "{": 2, "[": 2, "-": 1, ".": 1.5, "e": 1, "0": 1}
BIAS = {spell(text)[0]: bias for text, bias in NUDGES.items()}

NAMES = ["a", "b", "ab", "kind", "é", 'q"\t']
SCALARS = [None, True, False, 0, 1, -2.5, 2**63 - 1, "", "a", "b", "ab", 'q"\t']
BOUNDS = [0, 1, -1, 0.1, -0.25, 7, 99.5, 1e-7, 3e10, 2**53 - 1, -(2**63), 2**63 - 1, 1.5e300]
DECIMAL = r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"
PATTERNS = [
    "^a",
    "b$",
    "^[a-c]{1,2}$",
    "^(ab|é)+$",
    DECIMAL,
    r"^(?=.*[0-9])(?!.*aa)[a0-9]{2,5}$",
    r"^(?!\.)(?!.*\.\.)([a-c_'+\-\.]{0,3})[a-c_+-]@([a-c]\.){1,2}[a-c]{2}$",  # Zod's, but shorter.
]


def some(random, **keywords):
    """Each keyword has a function that makes its value, and is left out more often than not."""
    return {name: make() for name, make in keywords.items() if random.random() < 0.4}


def random_schema(random, depth=0):
    def pick(values):
        return lambda: random.choice(values)

    def few(values):
        return lambda: random.sample(values, random.randint(1, 3))

    def inner():
        return random_schema(random, depth + 1)

    def several():
        return [inner() for _ in range(random.randint(1, 3))]

    def keyed(keys):
        return lambda: {key: inner() for key in few(keys)()}

    def number():
        low, high = sorted(random.sample(BOUNDS, 2))
        low_name = random.choice(["minimum", "exclusiveMinimum"])
        high_name = random.choice(["maximum", "exclusiveMaximum"])
        bounds = some(random, **{low_name: lambda: low, high_name: lambda: high})
        # The validator divides in floating point, which is exact for these.
        return {"type": random.choice(["number", "integer"]), **bounds} | (
            {"multipleOf": random.choice([2, 3, 60, 0.25])} if random.random() < 0.2 else {}
        )

    def string():
        if random.random() < 0.2:
            return {"type": "string", "format": random.choice(["date", "ipv4", "uuid"])}
        sizes = some(random, minLength=pick([1, 3]), maxLength=pick([0, 2, 8]))
        return {"type": "string", **sizes, **some(random, pattern=pick(PATTERNS))}

    def array():
        if random.random() < 0.2:
            return {"type": "array", "items": {"enum": few(SCALARS)()}, "uniqueItems": True}
        sizes = some(random, minItems=pick([1, 2]), maxItems=pick([1, 3]))
        return {"type": "array", "items": inner(), **sizes, **some(random, prefixItems=several)}

    def record():
        rare = some(
            random,
            patternProperties=keyed(PATTERNS[:4]),
            propertyNames=pick([{"maxLength": 2}, {"enum": NAMES[:3]}, {"pattern": "^a"}]),
            minProperties=pick([1, 2]),
            maxProperties=pick([1, 3]),
            dependentRequired=lambda: {"a": ["b"]},
        )
        return {
            "type": "object",
            "properties": keyed(NAMES)(),
            **some(random, required=few(NAMES), additionalProperties=pick([False, inner()])),
            **(rare if random.random() < 0.4 else {}),
        }

    def tagged():
        def option(tag):
            properties = {"kind": {"const": tag, "default": tag}, tag: inner()}
            return {"type": "object", "properties": properties, "additionalProperties": False}

        named = some(random, discriminator=lambda: {"propertyName": "kind"})
        return {"oneOf": [option(tag) for tag in few(NAMES[:3])()], **named}

    leaves = [number, number, string, lambda: {"enum": few(SCALARS)()}, pick([{"type": "boolean"}])]
    if depth > 0:
        leaves.append(lambda: {"type": "array", "items": {"$ref": "#"}, "maxItems": 1})
    branches = [array, record, record, record, tagged]
    branches.append(lambda: {random.choice(["anyOf", "oneOf"]): several()})
    branches.append(lambda: {"allOf": [record(), record()]})
    branches.append(lambda: (kind := random.choice([number, record]))() | {"not": kind()})
    branches.append(lambda: record() | {"if": record(), "then": record(), "else": {}})
    return random.choice(leaves + branches * (2 - depth))()


def write_under(server, schema, count, seed=0, max_tokens=160):
    """The reason for a refusal, or the replies that came to their end."""
    reply = server.post(
        "/v1/completions",
        prompt="Hi",
        structured_outputs={"json": schema, "disable_any_whitespace": seed % 2 == 0},
        logit_bias=BIAS,
        temperature=1.5,
        max_tokens=max_tokens,
        n=count,
        seed=seed,
    )
    if reply.status_code == 400 and "cannot be enforced" in reply.text:
        return reply.json()["error"]["message"]
    assert reply.status_code == 200, (schema, reply.text)  # As a dead end would not be.
    return [c["text"] for c in reply.json()["choices"] if c["finish_reason"] == "stop"]


def is_valid(text, schema):
    validator = jsonschema.Draft202012Validator
    return validator(schema, format_checker=validator.FORMAT_CHECKER).is_valid(json.loads(text))
