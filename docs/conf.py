"""Sphinx's settings.

The source directory is the repository root, so that relative links to the notebooks resolve both
on the site and in the Markdown files.
"""

import base64
import json
import re
from pathlib import Path

import idbayes

DOCS_DIRECTORY = Path(__file__).parent
EXAMPLE_PATTERN = re.compile(r"^- \[(.+)\]\((.+)\.ipynb\): (.+)$", re.MULTILINE)

project = "idbayes"
author = "The idbayes developers"
release = idbayes.__version__
project_copyright = f"2026, {author}"
root_doc = "docs/index"
include_patterns = ["docs/*.md", "docs/generated/*.rst", "notebooks/*.ipynb", "CHANGELOG.md"]
templates_path = [str(DOCS_DIRECTORY / "templates")]
extensions = [
    "myst_nb",
    "numpydoc",
    "sphinx.ext.autosummary",
    "sphinx_copybutton",
    "sphinx_design",
    "sphinxcontrib.bibtex",
]

nb_execution_mode = "off"  # `./run notebooks` executes them, and the site shows what is stored.
nb_merge_streams = True
myst_heading_anchors = 4
myst_enable_extensions = ["dollarmath"]
default_role = "py:obj"
autodoc_typehints = "none"  # The docstrings give the types in words.
autodoc_member_order = "bysource"
numpydoc_show_class_members = False
numpydoc_attributes_as_param_list = True
bibtex_bibfiles = ["references.bib"]
bibtex_default_style = "plain"
bibtex_reference_style = "author_year"

html_theme = "pydata_sphinx_theme"
html_title = "idbayes"
html_show_sourcelink = False
html_theme_options = {"navbar_center": [], "show_nav_level": 1, "show_toc_level": 2}
html_sidebars = {"**": ["contents.html"]}
html_additional_pages = {"index": "start.html"}
html_static_path = ["static"]
html_css_files = ["site.css"]


def read_last_figure(notebook_path):
    """Return the bytes of the last PNG among the stored outputs of a notebook."""
    cells = json.loads(notebook_path.read_text())["cells"]
    outputs = [output.get("data", {}) for cell in cells for output in cell.get("outputs", [])]
    encoded_images = [output["image/png"] for output in outputs if "image/png" in output]
    return base64.b64decode(encoded_images[-1])


def build_gallery(app, document_name, source):
    """Replace the list of examples with cards, each with its notebook's last figure."""
    if document_name != "docs/examples":
        return
    cards = []
    toctree_entries = []
    for title, path, summary in EXAMPLE_PATTERN.findall(source[0]):
        image_path = DOCS_DIRECTORY / "generated" / f"{Path(path).name}.png"
        image_path.write_bytes(read_last_figure(DOCS_DIRECTORY / f"{path}.ipynb"))
        cards.append(
            f"```{{grid-item-card}} {title}\n:img-top: generated/{image_path.name}\n"
            f":link: {path}\n:link-type: doc\n{summary}\n```"
        )
        toctree_entries.append(f"{title} <{path}>")
    grid = ["````{grid} 1 2 2 3", ":gutter: 3", *cards, "````"]
    toctree = ["```{toctree}", ":hidden:", *toctree_entries, "```"]
    source[0] = "\n".join([EXAMPLE_PATTERN.sub("", source[0]), *grid, *toctree])


def setup(app):
    app.connect("source-read", build_gallery)
