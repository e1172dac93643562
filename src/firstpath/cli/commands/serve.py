"""`firstpath serve`."""

from pathlib import Path
from typing import Annotated

import typer

from firstpath.cli import options

_SOURCES = "serial:PORT, tcp://HOST:PORT[?listen], udp://HOST:PORT, mqtt[s]://HOST/TOPIC, -, a log, or scenario:NAME."
_SINKS = (
    "A table file, -, stdout:jsonl, udp://HOST:PORT, mqtt[s]://HOST/PREFIX, nmea+udp://HOST:PORT, nmea+serial:PORT."
)


def command(
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE...", help=_SOURCES)],
    anchors: options.Anchors = None,
    height: options.Heights = None,
    side: options.Side = None,
    model: options.Model = None,
    to: Annotated[list[str] | None, typer.Option("--to", metavar="SINK", help=_SINKS)] = None,
    record: Annotated[
        Path | None, typer.Option("--record", help="Keep the raw ranges in a new .csv or .jsonl file, or in a folder.")
    ] = None,
    format: options.Format = None,
    rate: options.Rate = None,
    units: options.Units = None,
    speed: Annotated[float, typer.Option("--speed", help="Pace of a replay; 0 is as fast as possible.")] = 1.0,
    loop: Annotated[bool, typer.Option("--loop", help="Replay over and over.")] = False,
    expire: Annotated[float, typer.Option("--expire", metavar="S", help="Forget a tag after this silence.")] = 60.0,
    origin: Annotated[
        str | None, typer.Option("--origin", metavar="LAT,LON[,ALT]", help="For NMEA: where the site's 0,0,0 is.")
    ] = None,
    bearing: Annotated[
        float | None, typer.Option("--bearing", metavar="DEG", help="For NMEA: the +y axis, clockwise from north.")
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
) -> None:
    """Locate tags live, from boards or a replay, with a map in the browser."""
    from firstpath.core.errors import require_extra

    require_extra("live")
    from firstpath.cli.console import say
    from firstpath.formats.read import read_anchors
    from firstpath.live.addresses import parse_address
    from firstpath.live.engine import Tracking
    from firstpath.live.service import Settings, serve
    from firstpath.live.sinks.nmea import Origin
    from firstpath.live.web.backdrop import Backdrop, load_floor_plan

    sinks = [parse_address(sink) for sink in to or ()]
    settings = Settings(
        sources=[parse_address(source) for source in sources],
        sinks=sinks,
        site=read_anchors(anchors) if anchors else None,
        tracking=Tracking(options.parse_heights(height), side, model),
        inputs=[Path(path) for path in (anchors, model, floor_plan) if path],
        format=format,
        rate=rate,
        units=units,
        speed=speed,
        loop=loop,
        record=record,
        origin=Origin.parse(origin, bearing) if any(sink.scheme.startswith("nmea+") for sink in sinks) else None,
        backdrop=load_floor_plan(floor_plan, extent) if floor_plan else Backdrop(),
        web=not no_web,
        listen=listen,
        token=token,
        expiry=expire,
    )
    serve(settings, say)
