package main

import (
	"os"
	"slices"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/baton-serving/baton/internal/cli/up"
)

// forward makes the command line for one of up's children from up's own. The child gets
// each flag that its command shares with up, as the user gave it, except those withheld.
func forward(k *kong.Context, commandName string, withheld ...string) up.Command {
	shared, unwanted := map[string]bool{}, map[string]bool{}
	for _, command := range k.Model.Leaves(true) {
		for _, flag := range visibleFlags(command) {
			unwanted[variable(flag.Name)] = true
			if command.Name == commandName && !slices.Contains(withheld, flag.Name) {
				shared[flag.Name] = findFlag(k, flag.Name) != nil
			}
		}
	}
	for name, ok := range shared {
		unwanted[variable(name)] = !ok
	}

	child := up.Command{Name: commandName, Args: []string{commandName}}
	child.Env = slices.DeleteFunc(os.Environ(), func(entry string) bool {
		name, _, _ := strings.Cut(entry, "=")
		return unwanted[name]
	})
	rest := k.Args
	for _, step := range k.Path {
		if step.Resolved {
			continue
		}
		typed := rest[:max(0, len(rest)-len(step.Remainder()))]
		rest = rest[len(typed):]
		switch flag := step.Flag; {
		case flag == nil || !shared[flag.Name]:
		case isSecret(flag.Name):
			child.Env = append(child.Env, variable(flag.Name)+"="+flag.Target.String())
		default:
			child.Args = append(child.Args, typed...)
		}
	}
	return child
}

// typedFlags lists the visible flags on the command line. Variables are left out, as an image or a shell
// may set them for other commands.
func typedFlags(k *kong.Context) (flags []*kong.Flag) {
	for _, step := range k.Path {
		if step.Flag != nil && !step.Flag.Hidden && !step.Resolved {
			flags = append(flags, step.Flag)
		}
	}
	return flags
}

// takes reports whether a command has a flag.
func takes(k *kong.Context, commandName, flagName string) bool {
	return slices.ContainsFunc(k.Model.Leaves(true), func(command *kong.Node) bool {
		return command.Name == commandName && slices.ContainsFunc(visibleFlags(command), func(flag *kong.Flag) bool { return flag.Name == flagName })
	})
}

func variable(flag string) string {
	return "BATON_" + strings.ToUpper(strings.ReplaceAll(flag, "-", "_"))
}

// isSecret picks the flags that must stay out of a command line, which ps shows to all.
func isSecret(flag string) bool {
	return slices.ContainsFunc([]string{"-key", "-secret", "-password", "-token"}, func(suffix string) bool {
		return strings.HasSuffix(flag, suffix)
	})
}

func findFlag(k *kong.Context, name string) *kong.Flag {
	for _, flag := range k.Flags() {
		if flag.Name == name {
			return flag
		}
	}
	return nil
}
