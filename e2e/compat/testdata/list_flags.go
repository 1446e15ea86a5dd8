package main

import (
	"fmt"
	"os"

	"github.com/alecthomas/kong"
)

// This file is laid over cmd/baton, in the release and in the working tree. It prints what
// the parser accepts, which is more than --help shows, in place of running a command.
func init() {
	for _, command := range newParser(new(cli)).Model.Leaves(false) {
		for _, name := range append(command.Aliases, command.Name) {
			fmt.Printf("baton %s is a command\n", name)
		}
		required := 0
		for i, argument := range command.Positional {
			listValue(fmt.Sprintf("baton %s argument %d", command.Name, i+1), argument, &required)
		}
		for _, group := range command.AllFlags(false) {
			for _, flag := range group {
				listFlag(command, flag, &required)
			}
		}
		fmt.Printf("baton %s requires %d flags and arguments\n", command.Name, required)
	}
	os.Exit(0)
}

func listFlag(command *kong.Node, flag *kong.Flag, required *int) {
	listValue(fmt.Sprintf("baton %s --%s", command.Name, flag.Name), flag.Value, required)
	spellings := map[string][]string{"--": flag.Aliases, "$": flag.Envs}
	if flag.Short != 0 {
		spellings["-"] = []string{string(flag.Short)}
	}
	for prefix, names := range spellings {
		for _, name := range names {
			fmt.Printf("baton %s --%s is also %s%s\n", command.Name, flag.Name, prefix, name)
		}
	}
}

func listValue(name string, value *kong.Value, required *int) {
	if value.Required {
		*required++
	}
	typ := value.Target.Type()
	kind := typ.Kind().String()
	if kind == "ptr" || kind == "slice" {
		kind += " of " + typ.Elem().Kind().String()
	}
	fmt.Printf("%s takes %s\n", name, kind)
	fmt.Printf("%s has the default %q\n", name, value.Default)
	if value.Enum != "" {
		for _, choice := range value.EnumSlice() {
			fmt.Printf("%s may be %s\n", name, choice)
		}
	}
}
