"""A report as self-contained HTML, with all user text escaped and no scripts."""

import base64
from collections.abc import Mapping, Sequence
from html import escape
from io import BytesIO
from os import PathLike

import pandas as pd

from idbayes.analysis.figures import ReportFigure
from idbayes.analysis.report_text import Section
from idbayes.io.atomic_write import write_atomically

FIGURE_SIZE_INCHES = (7, 3.8)
IMAGE_DPI = 130
CSS_PIXELS_PER_INCH = 90
STYLESHEET = """
.idbayes { font: 15px/1.5 system-ui, sans-serif; max-width: 56rem; margin: auto; }
.idbayes h2 { font-size: 1.5em; margin: 0.6em 0 0.4em; }
.idbayes dl { display: grid; grid-template-columns: max-content 1fr; gap: 0.2em 1.2em; }
.idbayes dt { font-weight: 600; float: none; width: auto; }
.idbayes dd { margin: 0; float: none; width: auto; overflow-wrap: anywhere; }
.idbayes figure { margin: 1.2em 0; }
.idbayes img { max-width: 100%; }
.idbayes figcaption { max-width: 40rem; }
.idbayes figcaption, .idbayes summary { opacity: 0.75; }
.idbayes table { border-collapse: collapse; margin: 0.6em 0; }
.idbayes th, .idbayes td { padding: 0.2em 0.9em; text-align: right; }
.idbayes tr { border-bottom: 1px solid #8884; }
"""


def render_fragment(
    *,
    summary_line: str,
    sections: Sequence[Section],
    figures: Sequence[ReportFigure],
    tables: Mapping[str, pd.DataFrame],
    expand_tables: bool = False,
) -> str:
    """Return a report as an HTML fragment, for a notebook or for `write_document`.

    `tables` maps each caption to its table, which is collapsed unless `expand_tables` is True.
    """
    parts = [f"<h2>{escape(summary_line)}</h2>", "<dl>"]
    for section in sections:
        parts.append(f"<dt>{escape(section.title)}</dt><dd>{escape(section.text)}</dd>")
    parts.append("</dl>")
    parts += [_render_figure(figure) for figure in figures]
    details_tag = "<details open>" if expand_tables else "<details>"
    for caption, table in tables.items():
        table_html = table.to_html(index=False, border=0, float_format="{:.3g}".format, escape=True)
        parts.append(f"{details_tag}<summary>{escape(caption)}</summary>{table_html}</details>")
    return f'<style>{STYLESHEET}</style><div class="idbayes">{"".join(parts)}</div>'


def write_document(path: str | PathLike[str], *, title: str, body: str) -> None:
    """Write an HTML document to `path`. `title` is plain text, and `body` is HTML."""
    document = (
        '<!doctype html><html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<title>{escape(title)}</title></head><body style="padding: 1rem">{body}</body></html>\n'
    )
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(document, encoding="utf-8", errors="replace")


def _render_figure(report_figure: ReportFigure) -> str:
    """Draw `report_figure`, and return it as an HTML figure with an inline PNG."""
    from matplotlib.figure import Figure

    figure = Figure(FIGURE_SIZE_INCHES, layout="constrained")
    report_figure.draw(ax=figure.subplots())
    png = BytesIO()
    figure.savefig(png, format="png", dpi=IMAGE_DPI)
    data_url = "data:image/png;base64," + base64.b64encode(png.getvalue()).decode()
    width = round(CSS_PIXELS_PER_INCH * figure.get_figwidth())
    caption = escape(report_figure.caption)
    return (
        f'<figure><img src="{data_url}" width="{width}" alt="{caption}">'
        f"<figcaption>{caption}</figcaption></figure>"
    )
