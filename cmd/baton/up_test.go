package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/alecthomas/kong"

	"github.com/baton-serving/baton/internal/cli/up"
)

func parse(t *testing.T, args ...string) (*cli, *kong.Context) {
	t.Helper()
	root := new(cli)
	k, err := root.parse(args)
	if err != nil {
		t.Fatal(err)
	}
	return root, k
}

func TestUpGivesEachChildItsOwnFlags(t *testing.T) {
	t.Setenv("BATON_CONTEXT_LENGTH", "500")
	t.Setenv("BATON_ADMIN_KEY", "admin")
	t.Setenv("BATON_HOST", "0.0.0.0")
	t.Setenv("BATON_CLUSTER", "of-another-command")
	root, k := parse(t, "--log-level", "warn", "up", "--port=9", "--served-model-name", "a b=--c", "--api-key", "client",
		"--insecure", "--slo-ttft=2s", "--device=cpu", "--threads", "3")
	workers, err := root.Up.workers(k)
	if err != nil {
		t.Fatal(err)
	}

	for name, tc := range map[string]struct {
		child     up.Command
		args, env string
	}{
		"router": {
			forward(k, "router"),
			"router|--log-level|warn|--port=9|--insecure|--slo-ttft=2s",
			"BATON_ADMIN_KEY=admin BATON_API_KEY=client BATON_HOST=0.0.0.0",
		},
		"worker": {
			workers[1],
			"decode|--log-level|warn|--served-model-name|a b=--c|--insecure|--device=cpu|--port=0|--metrics-port=0|--kv-port=0|--model=" + defaultModel + "|--threads=3|--memory-share=0.5",
			"BATON_CONTEXT_LENGTH=500",
		},
	} {
		env := slices.DeleteFunc(tc.child.Env, func(v string) bool { return !strings.HasPrefix(v, "BATON_") })
		slices.Sort(env)
		if args := strings.Join(tc.child.Args, "|"); args != tc.args || strings.Join(env, " ") != tc.env {
			t.Errorf("%s: got %s with %v", name, args, env)
		}
	}
}

// Kong's own rule splits a name at each digit.
func TestEveryFlagReadsTheVariableOfItsName(t *testing.T) {
	for _, command := range newParser(new(cli)).Model.Leaves(true) {
		for _, flag := range visibleFlags(command) {
			if flag.Name != "help" && !slices.Contains(flag.Envs, variable(flag.Name)) {
				t.Errorf("%s --%s reads %v", command.Name, flag.Name, flag.Envs)
			}
		}
	}
}

func TestBashCompletion(t *testing.T) {
	_, k := parse(t, "completion", "bash")
	var script strings.Builder
	completeBash(&script, k.Model.Node)
	for typed, want := range map[string]string{
		"baton vers":               "version",
		"baton up --prefi":         "--prefill",
		"baton up --log-format js": "json",
	} {
		output, err := exec.Command("bash", "-c", script.String()+
			`COMP_WORDS=($0); COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _baton; printf %s "${COMPREPLY[*]}"`, typed).Output()
		if err != nil || string(output) != want {
			t.Errorf("%s: got %q, %v", typed, output, err)
		}
	}
}

func TestFlagsTakeTheirSGLangAndVLLMNames(t *testing.T) {
	root, k := parse(t, "up", "--model-path", "m", "--max-model-len=99", "--max-num-seqs", "3")
	child, _ := parse(t, forward(k, "decode").Args...)
	for _, got := range []workerFlags{root.Up.Worker, child.Decode.Flags.Worker} {
		if got.Model != "m" || got.ContextLength != 99 || got.MaxRunningRequests != 3 {
			t.Errorf("got %+v", got)
		}
	}
}

func TestASizeOfZeroIsRefused(t *testing.T) {
	for _, flag := range []string{"--context-length", "--max-total-tokens", "--page-size", "--chunked-prefill-size", "--max-running-requests"} {
		_, err := newParser(new(cli)).Parse([]string{"up", flag, "0"})
		if err == nil || !strings.Contains(err.Error(), flag+": must be a whole number of at least 1") {
			t.Errorf("%s 0: got %v", flag, err)
		}
	}
	if root, _ := parse(t, "up"); root.Up.Worker.config().PageSize != 16 {
		t.Errorf("the defaults are %+v", root.Up.Worker.config())
	}
}
