"""Write docs/options.md from the declarations of the options."""

from pathlib import Path
from typing import Any

from deteval.cli.options import flags_of
from deteval.loaders import options

PAGE = Path(__file__).parents[1] / "docs" / "options.md"
INTRODUCTION = """\
<!-- Made by scripts/make_options_page.py from deteval/loaders/options.py. -->
# Options

Each option is a keyword in Python, a flag of the command and, apart from those of the bootstrap, a key of a
[configuration file](evaluate.md). Where a flag takes `a,b,c` or `0=cat,1=dog`, Python takes a list or a dictionary.
"""
SECTIONS: dict[str, tuple[Any, ...]] = {
    "Reading the predictions": (options.FormatOptions,),
    "Reading the ground truth": (options.TruthFormatOptions,),
    "The data set": (options.DataSetOptions,),
    "Joining the predictions to the ground truth": (options.JoinOptions,),
    "What to score, and on how many threads": (options.SelectOptions, options.ThreadsOption),
    "The [protocol](protocols.md) and its rules": (options.Rules,),
    "The bootstrap of `intervals`, `compare` and `write_report`": (options.BootstrapOptions,),
}


def page() -> str:
    lines = [INTRODUCTION]
    for title, groups in SECTIONS.items():
        lines += [f"## {title}", "", "| Keyword | Flag | Meaning | Default |", "|---|---|---|---|"]
        for group in groups:
            for flag, (name, (_, option)) in zip(flags_of(group), options.declarations(group).items(), strict=True):
                choices = f" One of {', '.join(option.choices())}." if option.choices else ""
                spelling = " or ".join(f"`{each}`" for each in (*flag.opts, *flag.secondary_opts))
                lines.append(f"| `{name}` | {spelling} | {option.help}{choices} | {option.default} |")
        lines.append("")
    return "\n".join(lines)


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
