//go:build deploy

package deploy

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"os"

	"github.com/alecthomas/kong"
	"sigs.k8s.io/yaml"

	hubcache "github.com/baton-serving/baton/internal/hf/hub"
	"github.com/baton-serving/baton/internal/testkit/standin/sglang"
	"github.com/baton-serving/baton/internal/testkit/standin/vllm"
)

// launchFlags are those that both engines have for starting up, and the stand-ins lack.
type launchFlags struct {
	Port               string `required:""`
	Revision           string `default:"main"`
	TensorParallelSize int
}

// serveStandin is the program of an engine's image. Like the engine, it refuses a flag that it
// does not know, downloads its model, and listens where it is told to.
func serveStandin(kind string) error {
	if kind == "vllm" {
		return serveVLLM()
	}
	return serveSGLang()
}

func serveVLLM() (err error) {
	var cli struct {
		Serve struct {
			ID     string `arg:""`
			Host   string
			Launch launchFlags `embed:""`
			Config vllm.Config `embed:""`
		} `cmd:""`
	}
	parseLaunch(&cli)
	c := cli.Serve
	if c.Config.Model, err = c.Launch.download(c.ID); err != nil {
		return err
	}
	server, err := vllm.New(c.Config)
	if err != nil {
		return err
	}
	return http.ListenAndServe(net.JoinHostPort(c.Host, c.Launch.Port), server) //nolint:gosec // it serves one test
}

func serveSGLang() (err error) {
	var cli struct {
		Serve struct {
			ModelPath string        `required:""`
			File      string        `name:"config"`
			Launch    launchFlags   `embed:""`
			Config    sglang.Config `embed:""`
		} `cmd:""`
	}
	parseLaunch(&cli)
	c := cli.Serve
	if c.File != "" {
		var settings map[string]string
		text, err := os.ReadFile(c.File)
		if err != nil {
			return err
		}
		if err := yaml.UnmarshalStrict(text, &settings); err != nil {
			return err
		}
		c.Config.APIKey = settings["api-key"]
	}
	if c.Config.Model, err = c.Launch.download(c.ModelPath); err != nil {
		return err
	}
	address := net.JoinHostPort(c.Config.Host, c.Launch.Port)
	if c.Config.DisaggregationMode == "decode" {
		// It calls its peers from the pod's address, wherever its API listens.
		c.Config.Host = os.Getenv("SGLANG_HOST_IP")
	}
	server, err := sglang.New(c.Config)
	if err != nil {
		return err
	}
	return http.ListenAndServe(address, server) //nolint:gosec // it serves one test
}

// parseLaunch exits at a bad flag. The stand-ins' own --model is filled in after the download.
func parseLaunch(cli any) {
	parser := kong.Must(cli)
	_, err := parser.Parse(append(os.Args[1:], "--model=/"))
	parser.FatalIfErrorf(err)
}

func (f launchFlags) download(id string) (string, error) {
	if err := os.WriteFile(os.Getenv("HOME")+"/compiled", nil, 0o600); err != nil {
		return "", fmt.Errorf("an engine needs a home for its caches: %w", err)
	}
	return hubcache.Resolve(context.Background(), hubcache.FromEnv(os.Getenv), id+"@"+f.Revision)
}
