package bench

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

const (
	connectTimeout  = 10 * time.Second
	maxProblemBytes = 400
)

type client struct {
	target Target
	root   string
	http   *http.Client
}

// connect checks that the server answers, and settles which model to ask for.
func connect(ctx context.Context, target Target) (*client, error) {
	root, err := target.root()
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: 4096, DisableCompression: true}
	c := &client{target: target, root: root, http: &http.Client{Transport: transport, Timeout: target.Timeout}}
	served, err := c.models(ctx)
	switch {
	case err != nil:
		return nil, err
	case target.Model == "" && len(served) == 1:
		c.target.Model = served[0]
	case target.Model == "" && len(served) == 0:
		return nil, fmt.Errorf("%s/models lists no model: check --url, wait for the workers, or give --model", root)
	case len(served) > 0 && !slices.Contains(served, target.Model):
		return nil, fmt.Errorf("--model must be one of those served, %q, got %q", served, target.Model)
	}
	return c, nil
}

// models is empty for a server that has no such route.
func (c *client) models(ctx context.Context) ([]string, error) {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	reply, err := c.do(ctx, http.MethodGet, "/models", nil)
	if err != nil {
		return nil, fmt.Errorf("cannot reach %s: %w", c.target.URL, err)
	}
	defer reply.Body.Close()
	if reply.StatusCode == http.StatusUnauthorized || reply.StatusCode == http.StatusForbidden {
		return nil, fmt.Errorf("the server wants a valid --api-key (%s)", problemOf(reply))
	}
	var list struct{ Data []struct{ ID string } }
	_ = json.NewDecoder(io.LimitReader(reply.Body, 1<<20)).Decode(&list)
	var names []string
	for _, model := range list.Data {
		names = append(names, model.ID)
	}
	return names, nil
}

func (c *client) do(ctx context.Context, method, route string, body []byte) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, c.root+route, bytes.NewReader(body))
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	if c.target.APIKey != "" {
		request.Header.Set("Authorization", "Bearer "+c.target.APIKey)
	}
	reply, err := c.http.Do(request)
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	return reply, err
}

// stream sends one request, and fills in s with its times from due.
func (c *client) stream(ctx context.Context, s *sample, body []byte, due time.Time) {
	reply, err := c.do(ctx, http.MethodPost, c.target.route(), body)
	if err != nil {
		s.problem = err.Error()
		return
	}
	defer reply.Body.Close()
	if reply.StatusCode != http.StatusOK {
		s.problem, s.refused = problemOf(reply), reply.StatusCode == http.StatusTooManyRequests
	} else if err := s.read(reply.Body, due); err != nil {
		s.problem = err.Error()
	}
}

func problemOf(reply *http.Response) string {
	body, _ := io.ReadAll(io.LimitReader(reply.Body, 64<<10))
	var parsed struct{ Error struct{ Message string } }
	_ = json.Unmarshal(body, &parsed) // the body itself will do
	message := cmp.Or(parsed.Error.Message, strings.TrimSpace(string(body)))
	return fmt.Sprintf("HTTP %d: %s", reply.StatusCode, message[:min(len(message), maxProblemBytes)])
}
