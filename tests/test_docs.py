"""The manual's and the docstrings' examples run and state correct values, and the API is described.

An example in the manual states a value in a trailing comment on a top-level expression:

    result.meaning  # => "manifold"        equal to the Python literal
    model.mle().d  # => about 2.0          equal after rounding to the decimals that are shown
    print(result)  # => A manifold of ...  the printed text, in which "..." matches anything
"""

import ast
import doctest
import inspect
import io
import re
import tokenize
from operator import attrgetter
from typing import Any

import numpy as np
import pytest
from numpydoc.docscrape import NumpyDocString

import idbayes as idb
from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE_PATTERN = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
CODE_BLOCK_PATTERN = re.compile(r"^```.*?^```", re.DOTALL | re.MULTILINE)
LOCAL_LINK_PATTERN = re.compile(r"\]\((?!http)([^)#]*)#?([^)]*)\)")
HEADING_PATTERN = re.compile(r"^#+ (.+)$", re.MULTILINE)
VALUE_MARKER = "# => "
APPROXIMATE_PREFIX = "about "
UNMARKED_VALUE_PATTERN = re.compile(r"# (about )?-?\d", re.IGNORECASE)

SUBMODULES = ("datasets", "highdim")
# The library creates these, so they require no constructor parameters or example in a docstring.
RESULT_CLASS_NAMES = [
    "Analysis",
    "Contrast",
    "CurvedSpectrum",
    "Dataset",
    "Diagnostic",
    "Estimate",
    "FlatRange",
    "Moments",
    "Prepared",
    "Selection",
    "Spectrum",
]

pytestmark = pytest.mark.filterwarnings("ignore::idbayes.IDBayesWarning")


def list_callable_names():
    """Return the public functions and classes that a user calls, as paths below `idbayes`."""
    excluded_names = {"__version__", *SUBMODULES, *RESULT_CLASS_NAMES}
    names = [name for name in idb.__all__ if name not in excluded_names]
    for module_name in SUBMODULES:
        module = getattr(idb, module_name)
        for name, function in inspect.getmembers(module, inspect.isfunction):
            is_public = function.__module__ == module.__name__ and not name.startswith("_")
            if is_public and name not in idb.__all__:
                names.append(f"{module_name}.{name}")
    return names


CALLABLE_NAMES = list_callable_names()


def find_comments(source):
    """Return the text of each comment in `source`, by line number."""
    tokens = tokenize.generate_tokens(io.StringIO(source).readline)
    return {token.start[0]: token.string for token in tokens if token.type == tokenize.COMMENT}


def is_print_call(expression):
    return isinstance(expression, ast.Call) and ast.unparse(expression.func) == "print"


def is_stated_text(text, stated):
    flags = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    return doctest.OutputChecker().check_output(stated, text, flags)


def is_stated_value(value, stated):
    """Return whether `value` equals the literal `stated`, or rounds to it after "about"."""
    literal = stated.removeprefix(APPROXIMATE_PREFIX)
    expected = ast.literal_eval(literal)
    if not stated.startswith(APPROXIMATE_PREFIX):
        return np.array_equal(value, expected)
    decimal_count = max(map(len, re.findall(r"\.(\d+)", literal)), default=0)
    return np.array_equal(np.round(np.asarray(value, dtype=float), decimal_count), expected)


def run_example(source, namespace):
    """Execute `source` in `namespace`, and return a message for each wrong or unchecked value."""
    comments = find_comments(source)
    errors = []
    for statement in ast.parse(source).body:
        is_expression = isinstance(statement, ast.Expr)
        comment = comments.pop(statement.end_lineno, "") if is_expression else ""
        if not comment.startswith(VALUE_MARKER):
            exec(compile(ast.Module([statement], []), "example", "exec"), namespace)
            if UNMARKED_VALUE_PATTERN.match(comment):
                errors.append(f"{comment!r} states a value without {VALUE_MARKER!r}")
            continue

        stated = comment.removeprefix(VALUE_MARKER)
        if is_print_call(statement.value):
            (argument,) = statement.value.args
            value = str(eval(ast.unparse(argument), namespace))
            is_correct = is_stated_text(value, stated)
        else:
            value = eval(ast.unparse(statement), namespace)
            is_correct = is_stated_value(value, stated)
        if not is_correct:
            errors.append(f"{ast.unparse(statement)} is {value!r}, but the example states {stated}")

    for comment in comments.values():
        if comment.startswith(VALUE_MARKER):
            errors.append(f"{comment!r} does not follow a top-level expression")
    return errors


def list_anchors(page):
    """Return the anchor that GitHub and MyST give each heading of the Markdown file `page`."""
    headings = HEADING_PATTERN.findall(CODE_BLOCK_PATTERN.sub("", page.read_text()))
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def find_broken_links(page):
    """Return the relative links in `page` whose file or heading does not exist."""
    broken_links = []
    for path, anchor in LOCAL_LINK_PATTERN.findall(CODE_BLOCK_PATTERN.sub("", page.read_text())):
        target = page.parent / path if path else page
        if not target.exists() or (anchor and anchor not in list_anchors(target)):
            broken_links.append(f"{path}#{anchor}")
    return broken_links


def run_doctests(name):
    """Run the examples in the docstrings of `idbayes.{name}`, and return the doctest runner."""
    runner = doctest.DocTestRunner()
    for example in doctest.DocTestFinder().find(attrgetter(name)(idb), name):
        runner.run(example)
    return runner


def is_in_api_reference(name):
    return f"~idbayes.{name}\n" in (ROOT / "docs/api.md").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_state_correct_values(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    errors = []
    for example in EXAMPLE_PATTERN.findall(page.read_text()):
        errors += run_example(example, namespace)
    assert errors == []


@pytest.mark.parametrize(
    "source",
    [
        "1 + 1  # => 2",
        "'scale'  # => \"scale\"",
        "(1500, 2)  # => (1500, 2)",
        "2.04  # => about 2.0",
        "14.6  # => about 15",
        "[1.94, 2.06]  # => about (1.9, 2.1)",
        "max(\n    1, 2\n)  # => 2",
        "print('A manifold of\\n5, and notes')  # => A manifold of 5, ...",
        "text = '# => 3'  # 3 is part of a string.",
    ],
)
def test_correct_stated_value_passes(source):
    assert run_example(source, {}) == []


@pytest.mark.parametrize(
    ("source", "expected_error"),
    [
        ("1 + 1  # => 3", "is 2, but the example states 3"),
        ("2.04  # => 2", "is 2.04"),
        ("2.06  # => about 2.0", "is 2.06"),
        ("14.4  # => about 15", "is 14.4"),
        ("float('nan')  # => about 2", "is nan"),
        ("[2.0, 2.0]  # => about 2", "is [2.0, 2.0]"),
        ("[1.94, 2.16]  # => about (1.9, 2.1)", "is [1.94, 2.16]"),
        ("'scale'  # => \"manifold\"", "is 'scale'"),
        ("print('A manifold of 4')  # => A manifold of 5 ...", "is 'A manifold of 4'"),
        ("1 + 1  # About 3.", "states a value without"),
        ("total = 1 + 1  # => 2", "does not follow a top-level expression"),
        ("if True:\n    1 + 1  # => 2", "does not follow a top-level expression"),
    ],
)
def test_wrong_or_unchecked_stated_value_fails(source, expected_error):
    (error,) = run_example(source, {})
    assert expected_error in error


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_resolve(page):
    assert find_broken_links(page) == []


def test_missing_file_and_missing_heading_are_broken_links(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("# Run `it`, now\n[a](#run-it-now) [b](page.md#absent) [c](absent.md)\n")
    assert find_broken_links(page) == ["page.md#absent", "absent.md#"]


@pytest.mark.parametrize("name", CALLABLE_NAMES)
def test_docstring_examples_pass(name):
    runner = run_doctests(name)
    assert runner.tries > 0, f"{name} has no example"
    assert runner.failures == 0


@pytest.mark.parametrize("name", [name for name in CALLABLE_NAMES if name != "IDBayesWarning"])
def test_public_callable_is_described_typed_and_listed(name):
    public_object = attrgetter(name)(idb)
    sections = NumpyDocString(inspect.getdoc(public_object))
    described_names = {
        parameter_name.strip()
        for entry in sections["Parameters"]
        for parameter_name in entry.name.split(",")
    }
    signature = inspect.signature(getattr(public_object, "dist", public_object))
    parameters = [
        parameter
        for parameter in signature.parameters.values()
        if parameter.kind != parameter.VAR_KEYWORD
    ]
    assert {parameter.name for parameter in parameters} <= described_names
    assert all(entry.desc for entry in sections["Parameters"])
    assert name == "LabelStep" or Any not in [parameter.annotation for parameter in parameters]
    assert inspect.isclass(public_object) or sections["Returns"]
    assert not hasattr(public_object, "sample") or sections["References"]
    assert is_in_api_reference(name)


@pytest.mark.parametrize("name", RESULT_CLASS_NAMES)
def test_result_class_is_exported_described_and_listed(name):
    assert name in idb.__all__
    # A dataclass or a named tuple without a docstring gets its signature as one.
    assert not getattr(idb, name).__doc__.startswith(f"{name}(")
    assert run_doctests(name).failures == 0
    assert is_in_api_reference(name)


def test_citation_file_has_the_package_version():
    assert f"version: {idb.__version__}\n" in (ROOT / "CITATION.cff").read_text()
