"""An evaluation as one HTML page, with its chart and pictures inside it."""

import base64
import io
import math
from collections.abc import Iterable, Sequence
from html import escape
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from pycsgan.evaluation.baselines import LINEAR, WAVELET
from pycsgan.evaluation.quality import DECODER, Quality
from pycsgan.files.pictures import Levels, channels_last, natural_levels, to_bytes

if TYPE_CHECKING:
    from pycsgan.evaluation.report import Evaluation

_STYLE = """
body { font: 13px/1.35 system-ui, sans-serif; color: #222; background: #fff; max-width: 720px;
  margin: 1.5em auto; padding: 0 1em }
h1 { font-size: 20px; margin: 0; overflow-wrap: anywhere }
h2 { font-size: 15px; margin: 1em 0 .2em }
p { margin: .3em 0 } .note { color: #555; font-size: 12px }
.well, .fault { padding: .4em .7em; border-left: 4px solid #009e73; background: #f4f4f4 }
.fault { border-color: #d55e00 }
table { border-collapse: collapse } th { font-weight: 500; text-align: left; padding-right: 1em }
.figures td, .figures th[scope=col] { text-align: right; padding: 0 0 0 1.3em }
.figures tr { border-bottom: 1px solid #ddd } .figures th { white-space: nowrap }
.pair > * { display: inline-table; vertical-align: middle }
.pictures td { padding: 1px; text-align: center; font-size: 11px }
.pictures img, .pictures svg { display: block; width: 50px; image-rendering: pixelated }
.pictures svg { width: 68px; background: #f4f4f4 }
@page { margin: 10mm }
@media print { body { margin: 0 auto } }
"""
# Okabe and Ito's colours, which differ for every kind of colour vision.
_COLOURS = {DECODER: "#0072b2", LINEAR: "#009e73", WAVELET: "#e69f00"}
_LARGEST_SIDE, _MOST_POINTS = 192, 400


def render(evaluation: "Evaluation", title: str) -> str:
    size = "×".join(map(str, evaluation.shape))
    parts = [f"<h1>{escape(title)}</h1><p>{evaluation.readings} readings to {size} values.</p>"]
    if (diagnosis := evaluation.diagnosis) is not None:
        parts += [
            f'<h2>Real frames</h2><p class="{"well" if diagnosis.ok else "fault"}">',
            f"{escape(str(diagnosis))}</p>",
            _pictures(evaluation.scenes, list(evaluation.scenes.values())[-1]),
        ]
    if (quality := evaluation.quality) is not None:
        places = zip(quality.worst, quality.worst_psnr, strict=True)
        captions = [f"#{place}<br>{psnr:.1f} dB" for place, psnr in places]
        parts += [
            _quality(quality),
            _sweep(quality),
            "<h2>The decoder's worst cases</h2>",
            _pictures(quality.worst_images, quality.worst_images["truth"], captions),
        ]
    parts.append(f"<h2>Latency</h2><p>{escape(str(evaluation.timing))}</p>")
    return (
        '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8">'
        '<meta name="viewport" content="width=device-width">'
        f"<title>{escape(title)}</title><style>{_STYLE}</style></head>\n<body>\n"
        + "\n".join(parts)
        + "\n</body></html>\n"
    )


def _table(kind: str, head: Sequence[str], rows: dict[str, Iterable[str]]) -> str:
    top = "".join(f'<th scope="col">{name}</th>' for name in head)
    body = "".join(
        f'<tr><th scope="row">{name}</th>{"".join(f"<td>{cell}</td>" for cell in cells)}</tr>'
        for name, cells in rows.items()
    )
    return f'<table class="{kind}">{top and f"<tr><td></td>{top}</tr>"}{body}</table>'


def _quality(quality: Quality) -> str:
    rows: dict[str, Iterable[str]] = {
        name: [f"{s.psnr:.1f} dB", f"{s.mse:.3g}", "–" if s.ssim is None else f"{s.ssim:.3f}"]
        for name, s in quality.scores.items()
    }
    missing = "" if LINEAR in rows else " This decoder holds no linear estimate."
    return (
        f"<h2>Quality</h2>{_table('figures', ['PSNR', 'MSE', 'SSIM'], rows)}"
        f'<p class="note">Means over {quality.count} images with a peak of {quality.peak:g}, from '
        "simulated readings with the detector's own noise, if it states any. The decoder flagged "
        f"{quality.flagged:.1%}. The wavelet's weight is tuned on these images, which favours it."
        f"{missing}</p>"
    )


def _sweep(quality: Quality) -> str:
    if not quality.sweep:
        return ""
    curves = {name: [s[name].psnr for s in quality.sweep.values()] for name in quality.scores}
    rows: dict[str, Iterable[str]] = {
        f'<span style="color:{_colour(name)}">●</span> {name}': [f"{psnr:.1f}" for psnr in curve]
        for name, curve in curves.items()
    }
    rows["flagged"] = [f"{share:.0%}" for share in quality.sweep_flagged.values()]
    table = _table("figures", [f"{snr:g} dB" for snr in quality.sweep], rows)
    chart = _chart(list(quality.sweep), curves)
    return (
        f'<h2>PSNR under white noise, by SNR</h2><div class="pair">{table}<div>{chart}</div></div>'
    )


def _colour(method: str) -> str:
    return _COLOURS.get(method, "#777")


def _chart(snrs: list[float], curves: dict[str, list[float]]) -> str:
    finite = [psnr for curve in curves.values() for psnr in curve if math.isfinite(psnr)]
    if len(snrs) < 2 or not finite:
        return ""
    high = 5 * math.floor(max(finite) / 5) + 5
    # A pseudo-inverse can fall without bound, which would flatten the other curves.
    low = max(5 * math.floor(min(finite) / 5), high - 40)
    xs = np.interp(snrs, [min(snrs), max(snrs)], [310, 65])

    def down(psnr: float) -> float:
        return float(np.interp(psnr, [low, high], [125, 8]))

    marks = [
        f'<path d="M45 {down(level):.1f}H310" stroke="#ddd"/>'
        f'<text x="40" y="{down(level) + 4:.1f}" text-anchor="end">{level} dB</text>'
        for level in range(low, high + 1, 5 if high - low <= 25 else 10)
    ]
    marks += [
        f'<text x="{x:.1f}" y="140" text-anchor="middle">{snr:g} dB</text>'
        for x, snr in zip(xs, snrs, strict=True)
    ]
    marks += [_line(xs, map(down, curve), _colour(name), 2) for name, curve in curves.items()]
    label = 'role="img" aria-label="PSNR against SNR, as in the table"'
    return f'<svg width="330" height="145" font-size="11" {label}>{"".join(marks)}</svg>'


def _line(xs: Iterable[float], ys: Iterable[float], colour: str, width: float) -> str:
    points = " ".join(f"{x:.1f},{y:.1f}" for x, y in zip(xs, ys, strict=True) if math.isfinite(y))
    return f'<polyline points="{points}" fill="none" stroke="{colour}" stroke-width="{width}"/>'


def _pictures(rows: dict[str, np.ndarray], scale: np.ndarray, captions: Sequence[str] = ()) -> str:
    """Every picture is on the scale that suits the images `scale`."""
    finite = scale[np.isfinite(scale)]
    levels = natural_levels(float(finite.min()), float(finite.max())) if finite.size else (0.0, 1.0)
    cells: dict[str, Iterable[str]] = {
        name: [_picture(image, levels, name) for image in images] for name, images in rows.items()
    }
    return _table("pictures", (), cells | ({"": captions} if captions else {}))


def _picture(image: np.ndarray, levels: Levels, name: str) -> str:
    planes = channels_last(image[None])[0]
    if len(planes) == 1:
        signal = planes[0, :: -(-planes.shape[1] // _MOST_POINTS), 0]
        line = _line(
            np.linspace(0, 68, len(signal)), np.interp(signal, levels, [42, 2]), "#222", 0.6
        )
        return f'<svg viewBox="0 0 68 44" role="img" aria-label="{name}">{line}</svg>'
    shown = image if planes.shape[2] == 3 else planes.mean(2)
    picture, png = Image.fromarray(to_bytes(shown[None], levels)[0]), io.BytesIO()
    picture.thumbnail((_LARGEST_SIDE, _LARGEST_SIDE))
    picture.save(png, "png")
    data = base64.b64encode(png.getvalue()).decode()
    return f'<img alt="{name}" src="data:image/png;base64,{data}">'
