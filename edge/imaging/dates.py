"""Parsing the dates and times that cameras, phones and messaging apps write into metadata and paths."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta, timezone

# Patterns are kept as strings and compiled on first use, which keeps them out of a command's start-up time.
MONTH_NAME_PATTERN = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|sep(?:t|tember)?"
    r"|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)"
)
MONTH_NUMBER_PATTERN = r"(?:0[1-9]|1[0-2])"
RECENT_YEAR_PATTERN = r"20[1-9]\d"

_MONTH_ABBREVIATIONS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_YEAR = r"(?P<year>19[789]\d|20\d\d)"
# In order of priority. A pattern with the group `ambiguous` may have the day and the month in either order.
_DATE_PATTERNS = (
    # 2027-02-14, 2027/Feb/14
    rf"(?<!\d){_YEAR}(?P<separator>[-_.:/ ])(?P<month>\d\d?|{MONTH_NAME_PATTERN})(?P=separator)(?P<day>\d\d?)(?!\d)",
    # 20270214, which a time of day may follow without a separator
    rf"(?<!\d){_YEAR}(?P<month>\d\d)(?P<day>\d\d)(?=(?:\d{{4}}|\d{{6,9}})?(?!\d))",
    # 2027年2月14日, 2027Y02M14D
    rf"(?<!\d){_YEAR}[年y](?P<month>\d\d?)[月m](?P<day>\d\d?)[日d]",
    # 14 Feb 2027
    rf"(?<!\d)(?P<day>\d\d?)[-_. ]?(?P<month>{MONTH_NAME_PATTERN})[-_., ]*{_YEAR}(?!\d)",
    # February 14, 2027
    rf"(?<![a-z])(?P<month>{MONTH_NAME_PATTERN})[-_. ]?(?P<day>\d\d?),?[-_. ]{_YEAR}(?!\d)",
    # 14.02.2027, 02-14-2027
    rf"(?<!\d)(?P<day>\d\d?)(?P<ambiguous>[-_./])(?P<month>\d\d?)(?P=ambiguous){_YEAR}(?!\d)",
    # 14022027
    rf"(?<!\d)(?P<day>\d\d)(?P<ambiguous>)(?P<month>\d\d){_YEAR}(?!\d)",
    # P270214154109: a two-digit year counts only if a time of day follows
    r"(?:(?<!\w)[apt]?|(?<=_))(?P<year>[23]\d)-?(?P<month>\d\d)-?(?P<day>\d\d)(?=[-_t]?\d{6}(?:\d\d)?(?!\d))",
)
_TIME_PATTERN = (
    r"(?P<hour>\d\d|\d(?=[.:]\d\d))(?P<separator>[-_.:h时時]?)(?P<minute>\d\d)"
    r"(?:[-_.:m分]?(?P<second>\d\d)(?:\.\d+|\d{1,3})?)?(?!\d)(?:\s?(?P<meridiem>[ap])\.?m(?![a-z]))?"
    r"\s?(?P<zone>(?:z|utc|gmt)(?![a-z+-])|\+\d\d:?\d\d(?!\d)|-\d\d:\d\d|(?<=:\d\d )-\d{4})?"
)
# A short word such as "at", or some punctuation, may separate a time from its date.
_TIME_AFTER_DATE_PATTERN = rf"(?:,? [^\W\d]{{1,5}} |[-_.,@ t]{{0,3}}){_TIME_PATTERN}"
# Unix time in seconds or milliseconds, from 2017 to 2033.
_UNIX_TIME_PATTERN = r"(?<![a-z\d])(?:mmexport)?(1[5-9]\d{8})(?:\d{3})?(?![a-z\d])"
# A UUID or a hexadecimal hash, in which digits form a date only by chance.
_RANDOM_ID_PATTERN = r"[\da-f]{8}(?:-[\da-f]{4}){3}-[\da-f]{12}|(?=\d*[a-f]\d+[a-f])[\da-f]{16,}"
# Periods longer than a day that cannot be mistaken for a plain number.
_CALENDAR_PERIOD_PATTERNS = (
    rf"{RECENT_YEAR_PATTERN}[-_. ]{MONTH_NUMBER_PATTERN}",  # 2026-08
    rf"{MONTH_NUMBER_PATTERN}[-_. ]{RECENT_YEAR_PATTERN}",  # 08-2026
    rf"20\d\d[-_. ]?{MONTH_NAME_PATTERN}",  # 2026 August
    rf"{MONTH_NAME_PATTERN}[-_. ]?20\d\d",  # Aug 2026
    rf"{RECENT_YEAR_PATTERN}[-_. ]?w\d\d?",  # 2026-W33
    rf"{RECENT_YEAR_PATTERN}年(?:\d\d?月)?",  # 2026年8月
)
_MAX_DIRECTORIES_PER_DATE = 3  # As in 2027/01/04.


@dataclass(frozen=True)
class DateMatch:
    """A date that was found in a text.

    Attributes:
        candidate_dates: One date, or two if the day and the month are valid in either order.
        time_of_day: The time that accompanies the date. It is naive unless the text gives a time zone.
        span: The start and end index of the date and time in the text. It is (0, 0) if there is no single text.
    """

    candidate_dates: tuple[date, ...]
    time_of_day: time | None = None
    span: tuple[int, int] = (0, 0)


def find_date(text: str) -> DateMatch | None:
    """Return the first valid date in `text`, with the time of day if one follows it, or None."""
    # Random identifiers are masked at the same length, so that spans still refer to the caller's text.
    text = re.sub(_RANDOM_ID_PATTERN, lambda match: "x" * len(match[0]), text, flags=re.IGNORECASE)
    for pattern in _DATE_PATTERNS:
        for date_match in re.finditer(pattern, text, re.IGNORECASE):
            candidate_dates = _parse_candidate_dates(date_match)
            if not candidate_dates:
                continue
            time_match = re.compile(_TIME_AFTER_DATE_PATTERN, re.IGNORECASE).match(text, date_match.end())
            time_of_day = _parse_time(time_match) if time_match else None
            end = time_match.end() if time_match and time_of_day else date_match.end()
            return DateMatch(candidate_dates, time_of_day, (date_match.start(), end))
    return None


def parse_timestamp(text: str) -> datetime | None:
    """Return the date and time in the metadata value `text`, or None unless it has both.

    The result is naive unless `text` gives a time zone.
    """
    match = find_date(text) if text else None
    if match is None or match.time_of_day is None:
        return None
    return datetime.combine(match.candidate_dates[0], match.time_of_day)


def find_date_in_path(directory_names: Sequence[str], stem: str) -> DateMatch | None:
    """Return the date in the file name `stem`, or else the one in the innermost of `directory_names` that has one.

    A date from directories takes its time of day from the rest of the path. Returns None if there is no date.
    """
    name_match = find_date(stem)
    if name_match:
        if name_match.time_of_day and stem.startswith("PXL_"):  # Pixel phones name their photos in UTC.
            return DateMatch(name_match.candidate_dates, name_match.time_of_day.replace(tzinfo=UTC))
        return name_match
    unix_time_match = re.search(_UNIX_TIME_PATTERN, stem, re.IGNORECASE)
    if unix_time_match:
        timestamp = datetime.fromtimestamp(int(unix_time_match[1]), UTC)
        return DateMatch((timestamp.date(),), timestamp.timetz())
    for start in reversed(range(len(directory_names))):
        for count in range(1, _MAX_DIRECTORIES_PER_DATE + 1):
            match = _find_date_in_directories(directory_names[start : start + count], is_nested=count > 1)
            if match:
                time_of_day = _find_time_in_path(directory_names[start + count :], stem)
                return DateMatch(match.candidate_dates, time_of_day or match.time_of_day)
    return None


def is_date_only(directory_name: str) -> bool:
    """Return whether `directory_name` is only a date, a month or a week, and so names neither a camera nor a field.

    A plain number such as `2026` or `202608` does not count, because it may be the number of a plot.
    """
    if re.fullmatch("|".join(_CALENDAR_PERIOD_PATTERNS), directory_name, re.IGNORECASE):
        return True
    return bool(directory_name) and not remove_date(directory_name)


def remove_date(name: str) -> str:
    """Return `name` without its first date, the time or hour that follows it, and the adjacent punctuation."""
    match = find_date(name)
    if match is None:
        return name
    start, end = match.span
    suffix_without_hour = re.sub(r"^[-_ t]?\d\dh?$", "", name[end:], flags=re.IGNORECASE)
    parts = [part.strip("-_.,()[] ") for part in (name[:start], suffix_without_hour)]
    return " ".join(part for part in parts if part)


def _parse_candidate_dates(match: re.Match[str]) -> tuple[date, ...]:
    """Return the valid dates that a match of one of _DATE_PATTERNS can stand for."""
    year = int(match["year"])
    if len(match["year"]) == 2:
        year += 2000
    month_text = match["month"]
    month = int(month_text) if month_text.isdigit() else _MONTH_ABBREVIATIONS.index(month_text[:3].lower()) + 1
    day = int(match["day"])
    dates = []
    with suppress(ValueError):
        dates.append(date(year, month, day))
    if "ambiguous" in match.re.groupindex:
        with suppress(ValueError):
            dates.append(date(year, month=day, day=month))
    return tuple(dates)


def _parse_time(match: re.Match[str]) -> time | None:
    """Return the time in a match of _TIME_PATTERN, or None if it is invalid or may be a counter."""
    is_four_bare_digits = not (match["separator"] or match["second"] or match["zone"])
    has_prefix = match.start("hour") != match.start()
    if is_four_bare_digits and has_prefix:  # As in IMG_20270214_0001.
        return None
    hour = int(match["hour"])
    if match["meridiem"]:
        hour %= 12
        if match["meridiem"].lower() == "p":
            hour += 12
    try:
        return time(hour, int(match["minute"]), int(match["second"] or 0), tzinfo=_parse_zone(match["zone"]))
    except ValueError:
        return None


def _parse_zone(text: str | None) -> timezone | None:
    """Return the time zone for an offset such as `+07:00`, UTC for a name such as `Z`, or None for no `text`."""
    if not text:
        return None
    text = text.replace(":", "")
    sign = text[0]
    digits = text[1:]
    if not digits.isdigit():
        return UTC
    return timezone(timedelta(hours=int(sign + digits[:2]), minutes=int(sign + digits[2:])))


def _find_date_in_directories(names: Sequence[str], is_nested: bool) -> DateMatch | None:
    """Return the date that `names` spell together: 2027-01-04, or with `is_nested` 2027-01/04 or 2027/01/04."""
    text = "-".join(names)
    if not is_nested:
        return find_date(text)
    if not names[-1].isdigit():
        return None
    return find_date(re.sub(r"^(\d{4})[-_.]?(\d\d)-", r"\1-\2-", text))


def _find_time_in_path(directory_names: Sequence[str], stem: str) -> time | None:
    """Return the time in the path below a day's directory: `10-30-00.jpg`, `east_103000.jpg` or `10/30/00.jpg`."""
    texts = [stem]
    two_digit_names = [name for name in directory_names if re.fullmatch(r"\d\d", name)]
    if two_digit_names:
        texts.append("-".join([*two_digit_names, stem.replace(".", "-")]))
    for text in texts:
        match = re.search(rf"(?<![\da-z]){_TIME_PATTERN}", text, re.IGNORECASE)
        if match is None:
            continue
        # Without a separator, 1234 and 000123 are more likely to be counters than times.
        is_counter = not match["separator"] and (not match["second"] or match["hour"] == "00")
        time_of_day = None if is_counter else _parse_time(match)
        if time_of_day:
            return time_of_day
    return None
