package e2e

import (
	"fmt"
	"net/url"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

func up(t *testing.T, env []string, flags ...string) *harness.Router {
	t.Helper()
	return harness.Up(t, env, append(harness.WorkerFlags(harness.Model(t, nil)), flags...)...)
}

// processes maps the pid of each live process that passes the test to its command line.
func processes(t *testing.T, keep func(pid, parent int) bool) map[int]string {
	t.Helper()
	table, err := exec.Command("ps", "-A", "-ww", "-o", "pid=,ppid=,state=,args=").Output()
	if err != nil {
		t.Fatal(err)
	}
	found := map[int]string{}
	for line := range strings.Lines(string(table)) {
		fields := strings.Fields(line)
		pid, _ := strconv.Atoi(fields[0])
		parent, _ := strconv.Atoi(fields[1])
		if zombie := fields[2][0] == 'Z'; !zombie && keep(pid, parent) {
			found[pid] = strings.Join(fields[3:], " ")
		}
	}
	return found
}

func children(t *testing.T, launcher *harness.Router) map[int]string {
	return processes(t, func(_, parent int) bool { return parent == launcher.PID() })
}

func survivors(t *testing.T, of map[int]string) map[int]string {
	return processes(t, func(pid, _ int) bool { return of[pid] != "" })
}

func signal(t *testing.T, pid int, sig syscall.Signal) {
	t.Helper()
	if err := syscall.Kill(pid, sig); err != nil {
		t.Fatal(err)
	}
}

func TestUpRunsEachWorkerAsAProcessAndStopsThemAll(t *testing.T) {
	t.Parallel()
	r := up(t, []string{"BATON_CONTEXT_LENGTH=500"}, "--prefill=2", "--local-prefill", "never",
		"--api-key=hush-client", "--admin-key=hush-admin", "--cluster-secret", "hush-cluster")
	kids := children(t, r)
	var roles []string
	for _, w := range r.Workers() {
		roles = append(roles, w.Role)
		if w.State != "ready" || !strings.Contains(kids[w.PID], w.Role) {
			t.Errorf("worker %+v is not a ready child among %v", w, kids)
		}
	}
	if slices.Sort(roles); !slices.Equal(roles, []string{"decode", "prefill", "prefill"}) || len(kids) != 4 {
		t.Errorf("got workers %v and processes %v", roles, kids)
	}

	answer := r.Complete(harness.Completion(harness.Prompt(1, 50), 5))
	if answer.Timings.Worker("prefill_forward") == answer.Timings.Worker("decode_forward") {
		t.Errorf("the request was not split: %+v", answer.Timings)
	}
	if _, err := r.Try(t.Context(), harness.Completion(harness.Prompt(1, 600), 5)); statusOf(err) != 400 {
		t.Errorf("a prompt past BATON_CONTEXT_LENGTH gave %v", err)
	}
	r.Key = ""
	if _, err := r.Try(t.Context(), harness.Completion(harness.Prompt(1, 50), 5)); statusOf(err) != 401 {
		t.Errorf("a request without the key gave %v", err)
	}

	r.Stop()
	if left := survivors(t, kids); len(left) > 0 {
		t.Errorf("left running: %v", left)
	}
	if shown := fmt.Sprint(kids) + r.Output(); strings.Contains(shown, "hush-") {
		t.Errorf("a secret is in a command line or in the output:\n%s", shown)
	}
	// Warnings are allowed: on a busy machine a heartbeat can be late.
	for line := range strings.Lines(strings.TrimSuffix(r.Output(), r.Stdout())) {
		if !strings.HasPrefix(line, "time=") || strings.Contains(line, "level=ERROR") || strings.Contains(line, "replacing") {
			t.Errorf("a clean run printed %s", line)
		}
	}
}

func TestUpPrintsACurlLineThatWorks(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("curl"); err != nil {
		t.Skip("no curl on this machine")
	}
	r := up(t, nil, "--prefill=0", "--context-length=200", "--api-key=key")
	command := exec.Command("sh", "-c", r.Stdout()[strings.Index(r.Stdout(), "curl "):])
	command.Env = []string{"PATH=" + os.Getenv("PATH"), "BATON_API_KEY=key"}
	if output, err := command.Output(); err != nil || !strings.Contains(string(output), `"chat.completion`) {
		t.Errorf("%v: %s", err, output)
	}
}

func TestUpReplacesProcessesThatExit(t *testing.T) {
	t.Parallel()
	r := up(t, nil)
	request := harness.Completion(harness.Prompt(1, 50), 10)
	want := r.Complete(request)
	for _, sig := range []syscall.Signal{syscall.SIGKILL, syscall.SIGTERM} {
		old := children(t, r)
		for pid := range old {
			signal(t, pid, sig)
		}
		harness.Await(t, "all are replaced", func() bool {
			if len(survivors(t, old)) > 0 {
				return false
			}
			reply, err := r.Do(t.Context(), "GET", "/ready", nil)
			return err == nil && reply.Close() == nil
		})
		same(t, r.Complete(request), want)
	}
}

func TestKilledUpLeavesNoProcess(t *testing.T) {
	t.Parallel()
	r := up(t, nil)
	kids := children(t, r)
	signal(t, r.Workers()[0].PID, syscall.SIGSTOP)
	r.Kill()
	harness.Await(t, "its three children are gone", func() bool { return len(kids) == 3 && len(survivors(t, kids)) == 0 })
}

func TestUpEndsWithTheMessageOfAProcessThatCannotStart(t *testing.T) {
	t.Parallel()
	broken := harness.WorkerFlags(harness.Model(t, harness.JSON{"hidden_act": "relu"}))
	refused(t, append([]string{"up", "--port=0"}, broken...), "failed to start", "hidden_act")

	first, second := up(t, nil, "--prefill=0"), up(t, nil, "--prefill=0")
	if a, b := first.Workers(), second.Workers(); len(a) != 1 || len(b) != 1 || a[0].ID == b[0].ID {
		t.Errorf("clusters side by side have the workers %v and %v", a, b)
	}
	taken, _ := url.Parse(first.URL)
	refused(t, []string{"up", "--model=" + harness.Model(t, nil), "--port=" + taken.Port()}, "router failed to start", "address already in use")
}
