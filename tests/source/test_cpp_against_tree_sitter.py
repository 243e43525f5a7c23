"""Compares the C++ reader with an independent parser, on the toolkit's own headers.

Wherever both understand a subscript, they must agree on its function, the conditions around it and where its index is
declared. The reader may say "unknown", but only so often.
"""

import re
from collections import Counter
from pathlib import Path

import pytest
import tree_sitter
import tree_sitter_cuda

from cudagdb_helpers.source.cpp.reader import CppSource
from helpers.running import run

PARSER = tree_sitter.Parser(tree_sitter.Language(tree_sitter_cuda.language()))
FOLDERS = ("cub/block", "cub/warp", "cub/agent", "cub/thread", "thrust/system/cuda/detail", "cooperative_groups")
TESTED = ("if_statement", "while_statement", "for_statement")
UNEVALUATED = ("sizeof_expression", "decltype", "static_assert_declaration", "template_argument_list")
#: The headers' macros for `__device__`, `inline` and pragmas, which tree-sitter can't see through.
DECORATION = re.compile(
    r"\b(?:_CCCL_(?:DEVICE|HOST|HOST_DEVICE|FORCEINLINE|API|DEVICE_API|HOST_API|EXEC_CHECK_DISABLE|PRAGMA_\w+\(\))"
    r"|THRUST_(?:DEVICE_|RUNTIME_)?FUNCTION|CUB_RUNTIME_FUNCTION|(?:CUB|THRUST)_NAMESPACE_(?:BEGIN|END)"
    r"|_CG_(?:STATIC_)?QUALIFIER)(?!\w)"
)


@pytest.fixture(scope="module")
def headers(nvcc):
    output = run([nvcc, "--dryrun", "-x", "cu", "-c", "/dev/null"]).stderr
    include = Path(re.search(r'INCLUDES="-I([^"]+)"', output)[1])
    folders = [root / folder for root in (include, include / "cccl") for folder in FOLDERS]
    return sorted(path for folder in folders for path in folder.rglob("*") if path.suffix in (".h", ".cuh"))


def descendants(node):
    pending = [node]
    for child in pending:
        pending += child.named_children
    return pending


def ancestors(node):
    """Yield each node around this one, innermost first, with its child that leads here."""
    while node.parent:
        yield node.parent, node
        node = node.parent


def squeezed(text):
    """Remove spaces, comments and parentheses, on whose extent the two parsers differ."""
    return re.sub(r"//.*|/\*[\s\S]*?\*/|[\s()]", "", text if isinstance(text, str) else text.decode())


def declared_name(declarator):
    while declarator and declarator.named_children and declarator.type != "operator_name":
        inner = declarator.child_by_field_name("declarator") or declarator.child_by_field_name("name")
        declarator = inner or declarator.named_children[-1]
    return squeezed(declarator.text) if declarator and re.search("identifier|operator", declarator.type) else ""


def subscripts(tree):
    """Yield the subscripts that are evaluated in functions that tree-sitter read with no error."""
    for node in descendants(tree.root_node):
        if node.type == "subscript_expression":
            around = [outer for outer, _ in ancestors(node)]
            function = next((outer for outer in around if outer.type == "function_definition"), None)
            is_evaluated = not any(outer.type in UNEVALUATED for outer in around)
            if function and not function.has_error and is_evaluated and function.child_by_field_name("body") in around:
                yield node, function


def condition_of(statement):
    clause = statement.child_by_field_name("condition")
    return clause.child_by_field_name("value") if clause and clause.type == "condition_clause" else clause


def enclosing_conditions(node):
    for outer, inner in ancestors(node):
        arms = [outer.child_by_field_name(name) for name in ("consequence", "body", "alternative")]
        if outer.type in TESTED and inner in arms and condition_of(outer):
            yield squeezed(condition_of(outer).text), inner != arms[2]


def earlier_conditions(node):
    """Yield the conditions of earlier `if` statements, which apply to a node if one of their arms jumps away."""
    for _, inner in ancestors(node):
        while inner := inner.prev_named_sibling:
            yield from (
                squeezed(condition_of(child).text) for child in descendants(inner) if child.type == "if_statement"
            )


def initializer(name):
    """Return the value in the nearest visible declaration of a local variable."""
    for outer, inner in ancestors(name):
        if outer.type in ("function_definition", "lambda_expression"):
            break
        earlier = [child for child in outer.named_children if child.end_byte <= inner.start_byte]
        for declaration in reversed([child for child in earlier if child.type == "declaration"]):
            for declarator in declaration.children_by_field_name("declarator"):
                if declared_name(declarator) == name.text.decode():
                    return declarator.child_by_field_name("value")
    return None


def is_found(source, node):
    line = source.line_of(node.start_byte)
    indexes = (child for top in source.expressions(line) for child in top.walk() if child.kind == "index")
    return any(child.end == node.end_byte and squeezed(source.show(child)) == squeezed(node.text) for child in indexes)


def agrees_on_function(source, node, function):
    signature = source.function(node.start_byte)
    if signature is None or any(outer.type == "lambda_expression" for outer, _ in ancestors(node)):
        return None
    header = next(child for child in descendants(function) if child.type == "function_declarator")
    listed = [child for child in header.child_by_field_name("parameters").named_children if "parameter" in child.type]
    names = [declared_name(child.child_by_field_name("declarator")) for child in listed if child.text != b"void"]
    ours = (squeezed(signature.name), [parameter.name for parameter in signature.parameters])
    return ours == (declared_name(header), names)


def agrees_on_conditions(source, node):
    route = source.route(node.start_byte)
    ours = {(squeezed(source.show(condition)), outcome) for condition, outcome in route.conditions}
    enclosing = set(enclosing_conditions(node))
    if {text for text, _ in ours - enclosing} - set(earlier_conditions(node)):
        return False
    return enclosing <= ours if route.is_complete else None


def agrees_on_definition(source, name, value):
    definition = source.variable(name.text.decode(), name.start_byte)
    if definition is None or definition.value is None:
        return None
    return definition.changes or squeezed(source.show(definition.value)) == squeezed(value.text).strip("{}")


def comparisons(source, tree):
    """Yield each question with whether the answers agree, or with None where the reader doesn't know."""
    for node, function in subscripts(tree):
        yield node, "subscript", is_found(source, node) or None
        yield node, "function", agrees_on_function(source, node, function)
        yield node, "conditions", agrees_on_conditions(source, node)
        for name in descendants(node.child_by_field_name("indices")):
            if name.type == "identifier" and (value := initializer(name)):
                yield node, "definition", agrees_on_definition(source, name, value)


def test_the_reader_agrees_with_tree_sitter(headers):
    outcomes, disagreements = Counter(), []
    for path in headers:
        text = DECORATION.sub("", path.read_text(encoding="ascii", errors="ignore"))
        source = CppSource(path.name, text)
        for node, question, agrees in comparisons(source, PARSER.parse(text.encode())):
            outcomes[question, agrees] += 1
            if agrees is False:
                disagreements.append(f"{path}:{source.line_of(node.start_byte)}: {question}")
    print(outcomes)
    assert disagreements == []
    for question, share in (("subscript", 0.98), ("function", 0.95), ("conditions", 0.85), ("definition", 0.9)):
        assert outcomes[question, True] >= max(500, share * (outcomes[question, True] + outcomes[question, None]))
