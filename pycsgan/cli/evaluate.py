"""`pycsgan eval`: a decoder's report, and the likely fault of a set-up."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from pycsgan import files
from pycsgan.cli import console, options
from pycsgan.evaluation import Quality, evaluate
from pycsgan.evaluation.faults import MAX_FRAMES
from pycsgan.runtime.atomic import checked_target


def add_parser(subparsers: Any) -> None:
    parser = options.add_command(
        subparsers,
        "eval",
        run,
        "Check a decoder and a set-up, and write a one-page report. Images that it was not trained "
        "on give its quality against the classical estimates. A few real frames show a swapped "
        "sign, an offset, a wrong gain or a slipped sample; the exit code is then 3.",
        "camera.csgan test-scenes/ -o report.html",
        "camera.csgan --frames readings.csv",
    )
    options.add_decoder(parser, placed=True)
    parser.add_argument("images", nargs="?", metavar="IMAGES", help=options.IMAGES_HELP)
    parser.add_argument("--frames", metavar="MEASUREMENTS", help=options.MEASUREMENTS_HELP)
    parser.add_argument(
        "-o", "--output", metavar="HTML", help="the report (default: DECODER-report.html, here)"
    )
    parser.add_argument("--count", type=int, metavar="N", help="images to score (up to 200)")
    parser.add_argument(
        "--peak", type=float, help="for PSNR (default: 1 for integer images, or their range)"
    )
    parser.add_argument(
        "--snrs-db", type=float, nargs="+", metavar="DB", help="the sweep (default: 30 20 10 0)"
    )
    parser.add_argument("--seed", type=int, help="for the noise (default: 0)")
    parser.add_argument("--seconds", type=float, help="how long to spend on timing (default: 1)")
    options.add_progress(parser)
    options.add_resizing(parser)
    options.add_recording(parser)


def run(arguments: Namespace) -> int:
    options.refuse_without(arguments, "--frames", arguments.frames, *options.FORM)
    options.refuse_without(arguments, "IMAGES", arguments.images, *options.RESIZING)
    decoder, name = options.load_decoder(arguments), Path(arguments.decoder).name
    output = arguments.output or f"{name.removesuffix('.csgan')}-report.html"
    if not output.lower().endswith((".html", ".htm")):
        raise ValueError(f"the report is a web page, so its name must end in .html; got {output}")
    files.check_apart(
        [output], [options.decoder_file(arguments), arguments.images, arguments.frames]
    )
    checked_target(output)
    images = frames = None
    if arguments.frames is not None:
        frames = options.read_frames(arguments, arguments.frames, decoder, MAX_FRAMES)
    if arguments.images is not None:
        reading = options.given(arguments, *options.RESIZING)
        if frames is None:
            reading |= options.given(arguments, *options.SELECTION)
        images = files.read_images(arguments.images, shape=decoder.shape, **reading)
    evaluation = evaluate(
        decoder,
        images,
        frames,
        progress=console.shows_progress(arguments),
        **options.given(arguments, "count", "peak", "snrs_db", "seed", "seconds"),
    )
    evaluation.save(output, title=name)
    quality, diagnosis = evaluation.quality, evaluation.diagnosis
    lines = _table(quality) if quality else []
    lines += [str(part) for part in (evaluation.timing, diagnosis) if part]
    console.show(arguments, {"output": output, **evaluation.as_dict()}, [*lines, f"Wrote {output}"])
    return console.FLAGGED if diagnosis and not diagnosis.ok else console.DONE


def _table(quality: Quality) -> list[str]:
    levels = "".join(f"{snr:>7g} dB" for snr in quality.sweep)
    lines = [
        f"Means over {console.counted(quality.count, 'image')}, with a peak of {quality.peak:g}; "
        "then PSNR by SNR",
        f"{'':16}{'MSE':>10}{'SSIM':>7}{'PSNR':>7}{levels}",
    ]
    for name, score in quality.scores.items():
        ssim = "-" if score.ssim is None else f"{score.ssim:.3f}"
        sweep = "".join(f"{scores[name].psnr:10.1f}" for scores in quality.sweep.values())
        lines.append(f"{name:16}{score.mse:10.3g}{ssim:>7}{score.psnr:7.1f}{sweep}")
    flagged = "".join(f"{share:10.0%}" for share in quality.sweep_flagged.values())
    return [*lines, f"{'flagged':33}{quality.flagged:7.0%}{flagged}", ""]
