//go:build deploy

package deploy

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

// changeUnderLoad makes a change of weights while streams are open. No request may fail, and
// each must get the old answer or the new one, whichever its system_fingerprint names.
func changeUnderLoad(t *testing.T, client *harness.Client, change func()) {
	t.Helper()
	request := harness.Completion(harness.Prompt(2, 100), 400, harness.JSON{"model": nil, "stream": true})
	before := client.Complete(request)
	var (
		mu      sync.Mutex
		answers []harness.Answer
	)
	load := client.StartLoadFunc(3, func(ctx context.Context, _ int) (harness.Answer, error) {
		got, err := client.Try(ctx, request)
		mu.Lock()
		defer mu.Unlock()
		answers = append(answers, got)
		return got, err
	})
	load.AwaitMore(3)
	change()
	load.AwaitMore(6)
	load.Stop()

	after := client.Complete(request)
	if after.Fingerprint == before.Fingerprint || slices.Equal(after.Tokens, before.Tokens) {
		t.Fatalf("the weights are still those of %s", before.Fingerprint)
	}
	want, counts := map[string]harness.Answer{before.Fingerprint: before, after.Fingerprint: after}, map[string]int{}
	for _, got := range answers {
		check(t, got.Diff(want[got.Fingerprint]))
		counts[got.Fingerprint]++
	}
	t.Logf("%d answers came from the old weights, and %d from the new", counts[before.Fingerprint], counts[after.Fingerprint])
}

// changeModel rolls two decode workers with no surge to a model that differs in every file,
// and then updates its weights in place. Both come from the claim whose folder is given.
func changeModel(t *testing.T, r *release, client *harness.Client, claim string) {
	second := harness.OtherWeights(t, harness.Model(t, nil), 2)
	harness.EditJSON(t, filepath.Join(second, "generation_config.json"), func(file harness.JSON) { file["top_k"] = 40 })
	harness.EditJSON(t, filepath.Join(second, "tokenizer.json"), func(file harness.JSON) { file["normalizer"] = harness.JSON{"type": "NFKC"} })
	harness.WriteFile(t, second, "chat_template.jinja", "Be brief."+readFile(t, filepath.Join(second, "chat_template.jinja")))
	check(t, os.CopyFS(filepath.Join(claim, "second"), os.DirFS(second)))
	check(t, os.CopyFS(filepath.Join(claim, "third"), os.DirFS(harness.OtherWeights(t, second, 3))))

	r.values = append(r.values, "--set=model.id=/data/weights/second")
	changeUnderLoad(t, client, func() { r.roll(client, 1, 2) })
	changeUnderLoad(t, client, func() {
		client.Call("POST", "/update_weights_from_disk", harness.JSON{"model_path": "/data/weights/third", "weight_version": "third"}, nil)
	})
}

func tenants(key string) string {
	return fmt.Sprintf("version: 1\ntenants:\n  - name: search\n    keys: [%s]\n", key)
}

// rotateKeys changes the Secret under a running router.
func rotateKeys(t *testing.T, r *release, client *harness.Client) {
	check(t, r.kube.call("PATCH", core(r.namespace, "secrets/keys"), harness.JSON{"stringData": harness.JSON{
		"api-key": "second-key\nthird-key\n", "admin-key": "new admin key", "tenants.yaml": tenants("team-key-two"),
	}}, nil))
	client.AdminKey = "new admin key"
	for key, works := range map[string]bool{"api key": false, "second-key": true, "third-key": true, "team-key-one": false, "team-key-two": true} {
		client.Key = key
		harness.Await(t, "the router follows the change to "+key, func() bool {
			_, err := client.Try(t.Context(), harness.Completion(harness.Prompt(1, 8), 1, harness.JSON{"model": nil}))
			return (err == nil) == works
		})
	}
	harness.Eventually(t, func() error {
		reply, err := client.Do(t.Context(), "GET", "/admin/workers", nil)
		if err != nil {
			return err
		}
		return reply.Close()
	})
}

func TestChartWarnsOfSettingsThatCannotRoll(t *testing.T) {
	sh := shell{t, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir()}}
	const safe = "image.repository=example/baton,model.servedName=m,decode.replicas=2,keda.prometheusAddress=http://p"
	for set, want := range map[string]string{
		"router.replicas=2":                               "",
		"decode.replicas=1,workers.maxSurge=1":            "",
		"decode.replicas=1":                               "Set decode.replicas=2",
		"decode.autoscaling.enabled=true":                 "Set decode.autoscaling.minReplicas=2",
		"model.servedName=":                               "follows model.id",
		"workers.extraArgs={--drain-limit=1h}":            "grace period",
		"podDisruptionBudget.maxUnavailable=0":            "can be drained",
		"auth.tenantsSecret.name=t,service.type=NodePort": "",
	} {
		_, notes, _ := strings.Cut(sh.run("helm", "install", "baton", chart, "--dry-run=client", "--set="+safe, "--set="+set), "NOTES:")
		if strings.Contains(notes, "WARNING") != (want != "") || !strings.Contains(notes, want) {
			t.Errorf("with %s, want the warning %q:%s", set, want, notes)
		}
	}
}

func TestChartGivesWorkersTimeToDrain(t *testing.T) {
	sh := shell{t, []string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir()}}
	for set, want := range map[string][]string{
		"decode.replicas=2":            {"330", "300", "330", "300"},
		"decode.drainLimitSeconds=900": {"330", "300", "930", "900"},
		"workers.drainSeconds=600":     {"630", "600", "630", "600"},
		// What --reuse-values leaves of a release that had none of these.
		"workers.drainLimitSeconds=null,router.pauseTimeoutSeconds=null,auth.tenantsSecret=null,auth.testKeySecret=null,model.weightsClaim=null": {"330", "300", "330", "300"},
	} {
		var got []string
		manifests := sh.run("helm", "template", chart, "--show-only=templates/workers.yaml", "--set="+set)
		for _, match := range regexp.MustCompile(`(?:GracePeriodSeconds: |--drain-limit=)(\d+)`).FindAllStringSubmatch(manifests, -1) {
			got = append(got, match[1])
		}
		if !slices.Equal(got, want) {
			t.Errorf("with %s, the grace periods and limits are %v, want %v", set, got, want)
		}
	}
}
