"""Arguments, printing and exit codes. Commands import lazily, to keep --help fast."""

import errno
import sys
import traceback
from io import TextIOWrapper
from typing import Annotated, cast

import typer
from typer import Option

from fairlap import __version__
from fairlap.cli import excerpts, profile, regress, replay, run, sass, stored, tools, tune
from fairlap.cli.options import CANNOT_DO, SKIP_THIS_COMMIT, print_error
from fairlap.common.output import ignore_closed_pipes
from fairlap.errors import FairlapError

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command("run")(run.run_command)
app.command("report")(stored.report_command)
app.command("table")(excerpts.table_command)
app.command("figure")(excerpts.figure_command)
app.command("export")(stored.export_command)
app.command("compare")(stored.compare_command)
app.command("regress")(regress.regress_command)
app.command("sass")(sass.sass_command)
app.command("profile")(profile.profile_command)
app.command("tune")(tune.tune_command)
app.command("history")(stored.history_command)
app.command("merge")(stored.merge_command)
app.command("check")(tools.check_command)
app.command("replay")(replay.replay_command)
app.command("build")(tools.build_command)
app.command("peers")(tools.peers_command)
app.command("doctor")(tools.doctor_command)
app.command("list")(tools.list_command)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"fairlap {__version__}")
        raise typer.Exit


@app.callback()
def _fairlap(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Verify GPU kernels, and time them beside true baselines."""


def main() -> None:
    try:
        _run()
    except SystemExit as stop:
        # Even for a mistyped flag. Git would take any other code under 128 as a bad commit.
        if stop.code == CANNOT_DO and "--bisect" in sys.argv:
            sys.exit(SKIP_THIS_COMMIT)
        raise


def _run() -> None:
    cast(TextIOWrapper, sys.stdout).reconfigure(encoding="utf-8")
    ignore_closed_pipes()
    try:
        app(prog_name="fairlap")
    except (FairlapError, OSError) as error:
        print_error(_explain(error) if isinstance(error, OSError) else error, error)
        sys.exit(CANNOT_DO)
    except Exception:  # Python would exit with 1, which here means a finding
        traceback.print_exc()
        sys.exit(CANNOT_DO)


def _explain(error: OSError) -> str:
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"cannot write: {error.strerror}. Make room."
    return f"{error.filename}: {error.strerror}. Check the path." if error.filename else str(error)
