package main

import (
	"fmt"
	"io"
	"strings"

	"github.com/alecthomas/kong"
)

type completionCmd struct {
	Shell string `arg:"" enum:"bash,zsh,fish" help:"One of ${enum}."`
}

func (c completionCmd) Run(k *kong.Context) error {
	var script strings.Builder
	switch c.Shell {
	case "fish":
		completeFish(&script, k.Model.Node)
	case "zsh":
		script.WriteString("autoload -U +X bashcompinit && bashcompinit\n")
		fallthrough
	default:
		completeBash(&script, k.Model.Node)
	}
	_, err := io.WriteString(k.Stdout, script.String())
	return err
}

func completeBash(w io.Writer, root *kong.Node) {
	fmt.Fprint(w, `_baton() {
  local words='' current=${COMP_WORDS[COMP_CWORD]}
  case "${COMP_WORDS[1]} ${COMP_WORDS[COMP_CWORD-1]}" in
`)
	var commands []string
	for _, command := range root.Leaves(true) {
		commands = append(commands, command.Name)
		var flags []string
		for _, flag := range visibleFlags(command) {
			flags = append(flags, "--"+flag.Name)
			if !flag.IsBool() {
				fmt.Fprintf(w, "    '%s --%s') words='%s' ;;\n", command.Name, flag.Name, choices(flag))
			}
		}
		fmt.Fprintf(w, "    '%s '*) words='%s' ;;\n", command.Name, strings.Join(flags, " "))
	}
	fmt.Fprintf(w, `  esac
  [ "$COMP_CWORD" = 1 ] && words='%s'
  COMPREPLY=($(compgen -W "$words" -- "$current"))
}
complete -o default -F _baton baton
`, strings.Join(commands, " "))
}

func completeFish(w io.Writer, root *kong.Node) {
	escape := strings.NewReplacer(`\`, `\\`, `'`, `\'`).Replace
	for _, command := range root.Leaves(true) {
		fmt.Fprintf(w, "complete -c baton -f -n __fish_use_subcommand -a %s -d '%s'\n", command.Name, escape(command.Help))
		for _, flag := range visibleFlags(command) {
			fmt.Fprintf(w, "complete -c baton -n '__fish_seen_subcommand_from %s' -l %s -d '%s'", command.Name, flag.Name, escape(flag.Help))
			if flag.Enum != "" {
				fmt.Fprintf(w, " -x -a '%s'", choices(flag))
			} else if !flag.IsBool() {
				fmt.Fprint(w, " -r")
			}
			fmt.Fprintln(w)
		}
	}
}

func visibleFlags(command *kong.Node) (flags []*kong.Flag) {
	for _, group := range command.AllFlags(true) {
		flags = append(flags, group...)
	}
	return flags
}

func choices(flag *kong.Flag) string { return strings.Join(flag.EnumSlice(), " ") }
