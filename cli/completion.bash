# Completion for assay, which lists its own words. Where it has none, bash offers file names.
# shellcheck shell=bash

_assay() {
    local current=${COMP_WORDS[COMP_CWORD]} words start=''
    if [ "$COMP_CWORD" = 1 ]; then
        words=$("$1" --complete)
    else
        words=$("$1" --complete "${COMP_WORDS[1]}" "${COMP_WORDS[COMP_CWORD - 1]}")
    fi
    if [[ $words == -* && $current != -* ]]; then
        return
    fi
    if [[ $current == *,* ]]; then
        start=${current%,*},
    fi
    mapfile -t COMPREPLY < <(compgen -P "$start" -W "$words" -- "${current##*,}")
}

complete -o default -F _assay assay
