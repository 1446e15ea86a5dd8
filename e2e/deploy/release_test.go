//go:build deploy

package deploy

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/baton-serving/baton/e2e/harness"
)

const (
	chart    = "deploy/helm/baton"
	registry = "127.0.0.1:5000"
	version  = "1.2.3-test"
)

// release is the chart, installed as "baton" in a namespace of its own.
type release struct {
	t         *testing.T
	sh        shell
	kube      *kube
	namespace string
	values    []string
}

func newRelease(t *testing.T, sh shell, k *kube, namespace string, values ...string) *release {
	k.createNamespace(t, namespace)
	values = append(values, "--values=e2e/deploy/testdata/tiny.yaml", "--set=image.repository="+registry+"/team/baton,image.tag="+version)
	return &release{t, shell{t, sh.env}.with("KUBECONFIG="+k.config, "HELM_NAMESPACE="+namespace), k, namespace, values}
}

// helm runs install or upgrade with the release's values and these further flags.
func (r *release) helm(verb string, flags ...string) string {
	r.t.Helper()
	return r.sh.run(slices.Concat([]string{"helm", verb, "baton", chart, "--timeout=3m"}, r.values, flags)...)
}

// roll upgrades to values that replace every worker, and returns when so many new ones are all that is left.
func (r *release) roll(client *harness.Client, prefill, decode int) {
	r.t.Helper()
	old := client.Workers()
	r.helm("upgrade", "--wait")
	for _, w := range old {
		client.AwaitState(w.ID, "")
	}
	awaitWorkers(r.t, client, prefill, decode)
}

func (r *release) get(group, name string, out any) {
	r.t.Helper()
	check(r.t, r.kube.call("GET", "/"+group+"/namespaces/"+r.namespace+"/"+name, nil, out))
}

// pods lists the pods of a component that are not on their way out.
func (r *release) pods(component string) []pod {
	r.t.Helper()
	var list struct{ Items []pod }
	r.get("api/v1", "pods?labelSelector=app.kubernetes.io/component="+component, &list)
	return slices.DeleteFunc(list.Items, func(p pod) bool { return p.Metadata.DeletionTimestamp != "" })
}

// client talks to a router pod, on the ports that the two Services lead to.
func (r *release) client() *harness.Client {
	r.t.Helper()
	router := r.pods("router")[0]
	url := func(port string) string {
		return fmt.Sprintf("http://%s:%d", router.Status.PodIP, router.Spec.Containers[0].port(port))
	}
	client := harness.NewClient(r.t, url("http"))
	client.AdminURL = url("admin")
	return client
}

// checkVariables fails if a pod sets a BATON_ variable that its command does not read.
// A wrong flag stops the pod, but a wrong variable would do nothing.
func (r *release) checkVariables(components ...string) {
	for _, component := range components {
		c := r.pods(component)[0].Spec.Containers[0]
		help := r.sh.run("docker", "run", "--rm", "--network=none", c.Image, c.Args[0], "--help")
		for _, v := range c.Env {
			if strings.HasPrefix(v.Name, "BATON_") && !strings.Contains(help, "($"+v.Name+")") {
				r.t.Errorf("baton %s does not read %s", c.Args[0], v.Name)
			}
		}
	}
}

func (r *release) uninstall() {
	r.t.Helper()
	r.sh.run("helm", "uninstall", "baton", "--wait", "--timeout=3m")
	harness.Await(r.t, "the release's pods are gone", func() bool {
		var list struct{ Items []pod }
		r.get("api/v1", "pods?labelSelector=app.kubernetes.io/component!=test", &list)
		return len(list.Items) == 0
	})
}
