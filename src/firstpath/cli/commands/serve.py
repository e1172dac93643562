"""`firstpath serve`."""

from pathlib import Path
from typing import Annotated

import typer

from firstpath.cli import options

_SOURCES = "serial:PORT, tcp://HOST:PORT[?listen], udp://HOST:PORT, mqtt[s]://HOST/TOPIC, -, a log, or scenario:NAME."
_SINKS = (
    "A table file, -, stdout:jsonl, udp://HOST:PORT, mqtt[s]://HOST/PREFIX, homeassistant+mqtt://HOST, "
    "or nmea+ or mavlink+ before udp://HOST:PORT or serial:PORT."
)
_SENSOR = "Samples of time,{} and optionally tag: an address, or a file to play with the ranges' files."
_EVENTS = "Zone events go to a .csv or .jsonl file, -, mqtt[s]://HOST/PREFIX, or an http[s]:// webhook."


@options.reads
def command(
    sources: Annotated[list[str] | None, typer.Argument(metavar="SOURCE...", help=_SOURCES)] = None,
    site: options.SiteFile = None,
    anchors: options.Anchors = None,
    height: options.Heights = None,
    side: options.Side = None,
    model: options.Model = None,
    inside: options.Inside = None,
    imu: Annotated[
        str | None, typer.Option("--imu", metavar="SOURCE", help=_SENSOR.format("ax,ay,az,gx,gy,gz"))
    ] = None,
    odometry: Annotated[
        str | None, typer.Option("--odometry", metavar="SOURCE", help=_SENSOR.format("speed,yaw_rate"))
    ] = None,
    body: options.Body = None,
    output_rate: options.OutputRate = None,
    to: Annotated[list[str] | None, typer.Option("--to", metavar="SINK", help=_SINKS)] = None,
    events: Annotated[list[str] | None, typer.Option("--events", metavar="SINK", help=_EVENTS)] = None,
    record: Annotated[
        Path | None, typer.Option("--record", help="Keep the raw ranges in a .csv or .jsonl file, or in a folder.")
    ] = None,
    rotate: Annotated[
        str | None, typer.Option("--rotate", metavar="day|SIZE", help="Begin new files daily, or at a size: 100MB.")
    ] = None,
    keep: Annotated[int | None, typer.Option("--keep", metavar="N", help="Delete all but N rotated files.")] = None,
    history: Annotated[Path | None, typer.Option("--history", help="Keep positions and events in SQLite.")] = None,
    retention: Annotated[
        str | None, typer.Option("--retention", metavar="TIME", help="Of the history, such as 12h or 30d [7d].")
    ] = None,
    speed: Annotated[float | None, typer.Option("--speed", help="Pace of a replay; 0 is flat out [1].")] = None,
    loop: Annotated[bool, typer.Option("--loop", help="Replay over and over.")] = False,
    expire: Annotated[
        float | None, typer.Option("--expire", metavar="S", help="Forget a tag after this silence [60].")
    ] = None,
    origin: Annotated[
        str | None, typer.Option("--origin", metavar="LAT,LON[,ALT]", help="For autopilots: where the site's 0,0,0 is.")
    ] = None,
    bearing: Annotated[
        float | None, typer.Option("--bearing", metavar="DEG", help="For autopilots: +y, clockwise from north.")
    ] = None,
    listen: Annotated[
        str | None, typer.Option("--listen", metavar="HOST:PORT", help="Address of the map and API [127.0.0.1:8765].")
    ] = None,
    token: Annotated[
        str | None,
        typer.Option("--token", envvar="FIRSTPATH_TOKEN", help="Secret that clients must show; needed off loopback."),
    ] = None,
    no_web: Annotated[bool, typer.Option("--no-web", help="Serve no map and no API.")] = False,
    floor_plan: Annotated[
        Path | None, typer.Option("--floor-plan", help="A picture to put under the map, or a scenario with walls.")
    ] = None,
    extent: Annotated[
        str | None, typer.Option("--extent", metavar="L,B,R,T", help="The picture's left, bottom, right and top in m.")
    ] = None,
    *,
    reading: options.Reading,
) -> None:
    """Locate tags live, from boards or a replay, with a map in the browser."""
    from firstpath.core.errors import require_extra

    require_extra("live")
    from firstpath.cli.console import say
    from firstpath.live.premises import Description
    from firstpath.live.service import serve
    from firstpath.live.settings import Settings

    given = {
        **{"sources": sources or None, "to": to or None, "events": events or None},
        **{"record": record and str(record), "rotate": rotate, "keep": keep},
        **{"history": history and str(history), "retention": retention},
        **{"format": reading.format, "rate": reading.rate, "units": reading.units},
        **{name: getattr(reading, name) or None for name in ("columns", "header", "pattern", "topic")},
        **{"speed": speed, "loop": loop or None, "expire": expire},
        **{"inside": options.parse_point(inside), "imu": imu, "odometry": odometry},
        **{"body": body and str(body), "output_rate": output_rate},
        **{"origin": origin, "bearing": bearing, "floor_plan": floor_plan and str(floor_plan), "extent": extent},
        **{"listen": listen, "token": token, "no_web": no_web or None},
    }
    settings = Settings.of(given, site)
    serve(settings, Description(settings.given, site, anchors, options.parse_heights(height), side, model), say)
