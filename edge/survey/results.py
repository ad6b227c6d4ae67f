"""A survey's result: its fields, ranked from the most diseased, each with a summary of every visit."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from pathlib import Path, PurePosixPath

from edge.domain.detection import BLAST
from edge.domain.epidemiology import DiseaseSummary, compute_audpc, summarize_results
from edge.imaging.metadata import Position
from edge.survey import grouping
from edge.survey.geodesy import compute_median_position
from edge.survey.grouping import DEFAULT_GAP_METERS, Assignment, GroupingMethod, UnassignedReason
from edge.survey.plots import Plot, PlotTable
from edge.survey.scanning import SurveyPhoto


@dataclass(frozen=True)
class Visit:
    """The photos of one field on one date."""

    day: date
    photos: tuple[SurveyPhoto, ...]
    distinct_photos: tuple[SurveyPhoto, ...]  # without further copies of a file; `summary` counts these
    summary: DiseaseSummary


@dataclass(frozen=True)
class Field:
    """A field or plot, with its visits."""

    name: str
    position: Position | None
    custom_values: tuple[str, ...]  # one for each of `Survey.custom_headings`
    visits: tuple[Visit, ...]  # oldest first; empty for a plot without photos

    @property
    def latest_visit(self) -> Visit | None:
        """The last visit with an assessed photo, or else the last visit."""
        return max(self.visits, key=lambda visit: (visit.summary.assessed_count > 0, visit.day), default=None)

    def get_progress_curve(self, until: date = date.max, blast_only: bool = False) -> list[tuple[date, float]]:
        """Return the date and diseased leaf area, in percent, of each measured visit up to and including `until`.

        With `blast_only`, the area is that of blast instead of all damage.
        """
        curve = []
        for visit in self.visits:
            percent = visit.summary.blast_percent if blast_only else visit.summary.diseased_percent
            if visit.day <= until and percent is not None:
                curve.append((visit.day, percent))
        return curve

    @property
    def audpc(self) -> float | None:
        """The area under the whole progress curve, in percent-days; None with fewer than two measured visits."""
        return compute_audpc(self.get_progress_curve())


@dataclass(frozen=True)
class Survey:
    """Everything that a survey's sheet and tables report."""

    name: str
    method: GroupingMethod
    custom_headings: tuple[str, ...]  # the user's own columns in the table of plots
    fields: tuple[Field, ...]  # the most diseased first
    unassigned_photos: Mapping[SurveyPhoto, UnassignedReason]
    cache_directory: Path  # holds each photo's lesions and thumbnail
    mm_per_pixel: float | None = None

    @property
    def photos(self) -> list[SurveyPhoto]:
        """All photos, by field and visit, followed by the unassigned ones."""
        photos: list[SurveyPhoto] = []
        for field in self.fields:
            for visit in field.visits:
                photos += visit.photos
        return [*photos, *self.unassigned_photos]


def build_survey(
    name: str,
    photos: Sequence[SurveyPhoto],
    cache_directory: Path,
    *,
    method: GroupingMethod | None = None,
    plot_table: PlotTable | None = None,
    gap_meters: float = DEFAULT_GAP_METERS,
    mm_per_pixel: float | None = None,
) -> Survey:
    """Group `photos` into fields and visits, and rank the fields.

    Args:
        name: The survey's name. It also names the only field if nothing divides the photos.
        photos: The scanned photos, in the order of their paths.
        cache_directory: The directory of their cached findings.
        method: How to assign photos to fields. By default it is chosen from the photos.
        plot_table: The plots to use as fields. It overrides `method`.
        gap_meters: The distance that separates two fields, when they are grouped by position.
        mm_per_pixel: The photos' scale, for reporting sizes in millimeters.
    """
    if plot_table:
        method = "plots"
    elif method is None:
        method = grouping.choose_grouping_method(photos)

    if plot_table:
        assignments = grouping.assign_by_plots(photos, plot_table.plots)
    elif method == "typed":
        assignments = grouping.assign_by_typed_name(photos, name, gap_meters)
    elif method == "gps":
        assignments = grouping.assign_by_position(photos, gap_meters)
    else:
        assignments = grouping.assign_by_directory(photos, name)
    # A browser uploads a file's true modification time, whereas a copy on a disk has often lost it.
    if method != "typed":
        assignments = _exclude_undated_photos(photos, assignments)

    photos_by_field = defaultdict(list)
    unassigned_photos = {}
    for photo, assignment in zip(photos, assignments):
        if isinstance(assignment, UnassignedReason):
            unassigned_photos[photo] = assignment
        else:
            photos_by_field[assignment].append(photo)
    if not plot_table:
        plot_table = PlotTable(plots=tuple(Plot(field_name) for field_name in photos_by_field))
    fields = [_build_field(plot, photos_by_field[plot.name]) for plot in plot_table.plots]
    fields.sort(key=_compute_ranking_key, reverse=True)
    return Survey(
        name, method, plot_table.custom_headings, tuple(fields), unassigned_photos, cache_directory, mm_per_pixel
    )


def _exclude_undated_photos(photos: Sequence[SurveyPhoto], assignments: Sequence[Assignment]) -> list[Assignment]:
    """Unassign each photo that has only its file's date, if its field has dated photos but none on that date.

    Such a photo would otherwise create a visit on the day when it was copied.
    """
    visit_days_by_field: dict[Assignment, set[date]] = defaultdict(set)
    for photo, assignment in zip(photos, assignments):
        if isinstance(assignment, str) and photo.time_source in ("exif", "name") and not photo.has_failed:
            visit_days_by_field[assignment].add(photo.taken_at.date())

    checked_assignments = list(assignments)
    for index, photo in enumerate(photos):
        visit_days = visit_days_by_field.get(assignments[index])
        if visit_days and not photo.has_failed and photo.taken_at.date() not in visit_days:
            checked_assignments[index] = UnassignedReason.NO_DATE
    return checked_assignments


def _build_field(plot: Plot, photos: Sequence[SurveyPhoto]) -> Field:
    # A failed file creates no visit of its own. If no visit has its date, it joins the visit of the preceding photo.
    dated_photos = [photo for photo in photos if not photo.has_failed] or photos
    visit_days = {photo.taken_at.date() for photo in dated_photos}
    current_day = dated_photos[0].taken_at.date() if dated_photos else date.min
    photos_by_day = defaultdict(list)
    for photo in photos:
        if photo.taken_at.date() in visit_days:
            current_day = photo.taken_at.date()
        photos_by_day[current_day].append(photo)
    visits = tuple(_build_visit(day, photos_by_day[day]) for day in sorted(photos_by_day))

    photo_positions = [photo.finding.position for photo in photos if photo.finding.position]
    position = plot.position or compute_median_position(photo_positions)
    return Field(plot.name, position, plot.custom_values, visits)


def _build_visit(day: date, photos: Sequence[SurveyPhoto]) -> Visit:
    # Of identical files, the one with the shortest name is the original: `a.jpg`, not `a (1).jpg`.
    originals_by_content: dict[str | PurePosixPath, SurveyPhoto] = {}
    for photo in sorted(photos, key=lambda photo: len(photo.path.name)):
        originals_by_content.setdefault(photo.digest or photo.path, photo)
    distinct_photos = tuple(originals_by_content.values())
    findings = [photo.finding for photo in distinct_photos]
    summary = summarize_results(findings, duplicate_count=len(photos) - len(distinct_photos))
    return Visit(day, tuple(photos), distinct_photos, summary)


def _compute_ranking_key(field: Field) -> tuple[float, ...]:
    """Return a key that is higher for a more diseased latest visit, and lowest if no photo was assessed."""
    visit = field.latest_visit
    if not visit or not visit.summary.assessed_count:
        return (-1,)
    summary = visit.summary
    blast_incidence = summary.counts_by_disease[BLAST] / summary.assessed_count
    damage_incidence = summary.damaged_count / summary.assessed_count
    has_blast = blast_incidence > 0
    return has_blast, summary.blast_percent or 0, blast_incidence, summary.diseased_percent or 0, damage_incidence
