import openpyxl
import pytest

from edge.imaging.metadata import Position
from edge.survey.plots import read_plot_table
from edge.system.errors import UserError


def read_csv_text(tmp_path, text):
    path = tmp_path / "plots.csv"
    path.write_bytes(text.encode())
    return read_plot_table(path)


@pytest.mark.parametrize(
    "text",
    [
        "plot,latitude,longitude,Variety\nA1,-7.5,110.25,IR64\n",
        "\ufeffTrial of 2026;;;\r\n;;;\r\nPlot ID;Lat (°);Long (°);Variety\r\nA1;-7,5;110,25;IR64\r\n;;;\r\n",
        'sep=,\nField\nField,LAT,LON,Variety,\n A1 ,"-7,5","110,25",IR64,\n',
        "Plot No.\tLatitude\tLongitude\tVariety\nA1\t7°30'00\"S\t110° 15′ E\tIR64\n",
        "plot,lat,lon,Variety\n,deg,deg,\nA1,-7.5,1.1025E+02,IR64\nTotal,-7.5,110.25,\n",
        "Site,Los Baños,,\nName,wet season,,\nplot,lat,lon,Variety\nA1,-7.5,110.25,IR64\n",
        'name,GPS,Variety\nA1,"-7.5, 110.25",IR64\n',
    ],
)
def test_every_table_dialect_gives_the_same_plot(tmp_path, text):
    table = read_csv_text(tmp_path, text)
    (plot,) = table.plots
    assert table.custom_headings == ("Variety",)
    assert plot.name == "A1"
    assert plot.position == Position(-7.5, 110.25)
    assert plot.custom_values == ("IR64",)


def test_a_workbook_is_read_from_the_sheet_with_the_plots(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on the trial"])
    sheet = workbook.create_sheet("Layout")
    for row in (["Wet season"], [], ["Plot", "Lat", "Lon", "Rep"], [101, -7.5, 110.25, 2], [102, 0, 0]):
        sheet.append(row)
    workbook.save(tmp_path / "plots.xlsx")
    plots = read_plot_table(tmp_path / "plots.xlsx").plots
    assert [(plot.name, plot.position, plot.custom_values) for plot in plots] == [
        ("101", Position(-7.5, 110.25), ("2",)),
        ("102", None, ("",)),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("variety\nIR64\n", "column named plot or field"),
        ("plot,lat\nA,14\n", "both a latitude and a longitude column"),
        ("plot,lat,lon\nA,14,\n", "line 2: needs both"),
        ("plot,lat,lon\nA,121.2,14.1\n", "swapped"),
        ("plot,lat,lon\nA,14,1,121,2\n", "line 2: has more cells"),
        ("plot,lat,lon\nA,14.167.500,121\n", "14.167.500 is not an angle"),
        ("plot,rep\n01,1\n1,2\n", "line 3: the plot 01 is listed twice"),
        ("plot,radius\nA,1.500\n", "radius 1.500"),
        ("plot,folder\nA,x\nB,X\n", "same folder as A"),
        ("plot,rep\n", "no plots"),
    ],
)
def test_an_invalid_or_ambiguous_table_is_rejected(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        read_csv_text(tmp_path, text)
