"""Shell completion: the scripts, and the names that they offer."""

from enum import StrEnum
from typing import Annotated

import typer

app = typer.Typer()

# All three ask in the protocol that Typer has for bash, a word a line, and quote the answers themselves. Typer's own
# scripts put a campaign's name on the command line as it is, where `;` or `$(` in it would be shell.
_SCRIPTS = {
    "bash": r"""_fallow() {
    local word
    COMPREPLY=()
    while IFS= read -r word; do
        [[ -z $word ]] && continue
        [[ $2 == "${COMP_WORDS[COMP_CWORD]}" ]] && printf -v word %q "$word"
        COMPREPLY+=("$word")
    done < <(COMP_WORDS="${COMP_WORDS[*]}" COMP_CWORD=$COMP_CWORD _FALLOW_COMPLETE=complete_bash "$1" 2>/dev/null)
}
complete -o default -F _fallow fallow""",
    "zsh": r"""#compdef fallow
_fallow() {
    local -a found
    found=(${(f)"$(COMP_WORDS="${words[*]}" COMP_CWORD=$((CURRENT - 1)) \
        _FALLOW_COMPLETE=complete_bash "${words[1]}" 2>/dev/null)"})
    if (( $#found )); then compadd -a found; else _files; fi
}
compdef _fallow fallow""",
    "fish": r"""function __fallow_words
    set -l words (commandline --current-process --tokenize --cut-at-cursor)
    set -l line (string join ' ' -- (string escape -- $words) (commandline --current-token))
    set -l found (COMP_WORDS=$line COMP_CWORD=(count $words) _FALLOW_COMPLETE=complete_bash fallow 2>/dev/null)
    if test -n "$found"
        printf '%s\n' $found
    else
        __fish_complete_path (commandline --current-token)
    end
end
complete --command fallow --no-files --arguments '(__fallow_words)'""",
}


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"


@app.callback()
def _group() -> None:
    """Keeps a lone command from becoming the whole program."""


@app.command(rich_help_panel="Dashboard and shell")
def completion(shell: Annotated[Shell, typer.Argument()]) -> None:
    """Print the script that completes commands, flags and names. In .bashrc: eval "$(fallow completion bash)"."""
    print(_SCRIPTS[shell])


def campaign_names() -> list[str]:
    from fallow.api.campaigns import watching

    return watching.campaign_names()


def cluster_names() -> list[str]:
    from fallow.api.campaigns import watching

    return watching.cluster_names()
