"""A camera's daily lesion counts as an inline SVG bar chart.

The colors are attributes of the SVG, so the chart looks the same on the web page and in the HTML report.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import date

from markupsafe import Markup

from edge.domain.detection import OTHER, get_disease_name
from edge.domain.records import DailyTotals
from edge.i18n.translation import _, format_date

# In SVG user units, from the top left.
_WIDTH = 320
_HEIGHT = 112
_PLOT_TOP = 16
_PLOT_BOTTOM = 88
_PLOT_LEFT = 26
_DATE_LABEL_Y = 108
_MIN_BAR_HEIGHT = 3
_BAR_WIDTH_FRACTION = 0.72  # of a day's column
_MIN_AXIS_MAXIMUM = 5  # lesions per photo, so that a healthy camera's false positives stay low on the chart

_BLAST_COLOR = "#a3141a"
_OTHER_DAMAGE_COLOR = "#b07a2a"
_NO_LESIONS_COLOR = "#5d675f"
_INSPECTION_COLOR = "#0b57d0"
_GRID_COLOR = "#c5c3b4"
_SELECTION_COLOR = "#e0efdd"
_SQUARE_PATH = "M1 1h10v10H1z"
_TRIANGLE_PATH = "M6 12 0 1h12z"


@dataclass(frozen=True)
class Chart:
    """Lesions per photo for each day from `first_day` to `last_day`, as stacked bars.

    A day without usable photos is a gap, and a day without lesions is a dash. A triangle marks an inspection.
    """

    days: Sequence[DailyTotals]
    first_day: date
    last_day: date
    inspection_days: Collection[date] = ()

    def render_html(
        self,
        get_day_url: Callable[[date], str] | None = None,
        selected_day: date | None = None,
        show_year: bool = False,
    ) -> Markup:
        """Return the chart and its legend as a `<figure>` element.

        Args:
            get_day_url: If given, each day with a bar or an inspection links to the URL that it returns.
            selected_day: A day to highlight.
            show_year: Whether the dates under the axis include the year.
        """
        rates = [(totals.lesion_count + totals.other_lesion_count) / totals.ok_count for totals in self.days]
        axis_maximum = math.ceil(max([_MIN_AXIS_MAXIMUM, *rates]))
        elements: list[str] = []
        if selected_day:
            elements.append(self._render_column(selected_day, _SELECTION_COLOR))
        grid_lines = f"M{_PLOT_LEFT} {_PLOT_TOP}H{_WIDTH}M{_PLOT_LEFT} {_PLOT_BOTTOM + 3}H{_WIDTH}"
        elements.append(f'<path stroke="{_GRID_COLOR}" d="{grid_lines}"/>')
        elements.append(self._render_bars(axis_maximum))
        elements += [self._render_inspection_marker(day) for day in self.inspection_days]
        elements.append(self._render_axis_labels(axis_maximum, show_year))
        if get_day_url:
            linked_days = {totals.day for totals in self.days}.union(self.inspection_days)
            elements += [self._render_link(day, get_day_url(day)) for day in sorted(linked_days)]
        figure = Markup('<figure class="chart"><svg viewBox="0 0 {} {}">{}</svg><figcaption>{}</figcaption></figure>')
        return figure.format(_WIDTH, _HEIGHT, Markup("".join(elements)), self._render_legend())

    @property
    def _column_width(self) -> float:
        day_count = (self.last_day - self.first_day).days + 1
        return (_WIDTH - _PLOT_LEFT) / day_count

    def _get_center_x(self, day: date) -> float:
        return _PLOT_LEFT + ((day - self.first_day).days + 0.5) * self._column_width

    def _render_column(self, day: date, fill: str) -> Markup:
        width = self._column_width
        left = self._get_center_x(day) - width / 2
        return Markup(f'<rect x="{left:.1f}" width="{width:.1f}" height="{_PLOT_BOTTOM + 6}" fill="{fill}"/>')

    def _render_link(self, day: date, url: str) -> Markup:
        return Markup('<a href="{}" aria-label="{}">{}</a>').format(url, day, self._render_column(day, "transparent"))

    def _render_inspection_marker(self, day: date) -> str:
        return f'<path class="visit" fill="{_INSPECTION_COLOR}" d="M{self._get_center_x(day):.1f} 13l-6-11h12z"/>'

    def _render_bars(self, axis_maximum: int) -> str:
        """Draw each bar as a thick vertical stroke, with one `<path>` for each color to keep the page small."""
        height_per_lesion = (_PLOT_BOTTOM - _PLOT_TOP) / axis_maximum
        path_by_color = {_NO_LESIONS_COLOR: "", _BLAST_COLOR: "", _OTHER_DAMAGE_COLOR: ""}
        for totals in self.days:
            counts = [(_BLAST_COLOR, totals.lesion_count), (_OTHER_DAMAGE_COLOR, totals.other_lesion_count)]
            segments = [(color, count) for color, count in counts if count] or [(_NO_LESIONS_COLOR, 0)]
            base_y = _PLOT_BOTTOM + 2.0
            for color, count in segments:
                height = max(count / totals.ok_count * height_per_lesion, _MIN_BAR_HEIGHT)
                path_by_color[color] += f"M{self._get_center_x(totals.day):.1f} {base_y:.0f}v-{height:.0f}"
                base_y -= height
        width = self._column_width * _BAR_WIDTH_FRACTION
        return "".join(
            f'<path stroke="{color}" stroke-width="{width:.1f}" d="{path}"/>' for color, path in path_by_color.items()
        )

    def _render_axis_labels(self, axis_maximum: int, show_year: bool) -> Markup:
        label = Markup('<text x="{}" y="{}">{}</text>')
        left_aligned = label.format(_PLOT_LEFT, _DATE_LABEL_Y, format_date(self.first_day, show_year))
        right_aligned = (
            label.format(_WIDTH, _DATE_LABEL_Y, format_date(self.last_day, show_year))
            + label.format(_PLOT_LEFT - 3, _PLOT_TOP + 5, axis_maximum)
            + label.format(_PLOT_LEFT - 3, _PLOT_BOTTOM + 5, 0)
        )
        group = Markup('<g font-size="13" fill="currentColor">{}<g text-anchor="end">{}</g></g>')
        return group.format(left_aligned, right_aligned)

    def _render_legend(self) -> Markup:
        entry = Markup('<span><svg width="12" height="12"><path fill="{}" d="{}"/></svg> {}</span>')
        # Translators: the chart's unit: blast lesions per photo
        entries = [entry.format(_BLAST_COLOR, _SQUARE_PATH, _("Blast lesions a photo"))]
        if any(totals.other_lesion_count for totals in self.days):
            entries.append(entry.format(_OTHER_DAMAGE_COLOR, _SQUARE_PATH, get_disease_name(OTHER)))
        if self.inspection_days:
            entries.append(entry.format(_INSPECTION_COLOR, _TRIANGLE_PATH, _("Inspection")))
        return Markup(" ").join(entries)
