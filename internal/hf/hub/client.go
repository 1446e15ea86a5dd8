package hub

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/baton-serving/baton/internal/bom"
)

const (
	maxAttempts  = 5 // in a row without progress
	firstBackoff = 200 * time.Millisecond
	// revalidateTimeout bounds the delay that an unreachable hub adds when the model is cached.
	revalidateTimeout = 5 * time.Second
)

// client speaks to the hub about one model.
type client struct {
	http     *http.Client
	endpoint *url.URL
	id       string
	token    string
	timeout  time.Duration
}

func newClient(cfg Config, id string) (*client, error) {
	endpoint, err := url.Parse(strings.TrimRight(strings.TrimSpace(cmp.Or(cfg.Endpoint, defaultEndpoint)), "/"))
	if err != nil || endpoint.Host == "" || endpoint.Scheme != "http" && endpoint.Scheme != "https" {
		return nil, errors.New("HF_ENDPOINT must be an http or https URL")
	}
	c := &client{endpoint: endpoint, id: id, token: cfg.Token, timeout: cmp.Or(cfg.Timeout, defaultTimeout)}
	if c.token == "" {
		saved, _ := os.ReadFile(cfg.TokenFile)
		c.token = string(bom.Decode(saved))
	}
	c.token = strings.TrimSpace(c.token)
	// Compression would hide a file's size and break ranges.
	transport := &http.Transport{Proxy: http.ProxyFromEnvironment, DisableCompression: true}
	c.http = &http.Client{Transport: transport, CheckRedirect: c.checkRedirect}
	return c, nil
}

// checkRedirect keeps the token from the storage hosts that serve large files; net/http
// alone would send it to a subdomain or to another port. A HEAD request stops before such
// a host, because the file's hash is on the hub's own reply.
func (c *client) checkRedirect(req *http.Request, via []*http.Request) error {
	if len(via) >= 10 {
		return errors.New("too many redirects")
	}
	if req.Method == http.MethodHead && req.Response.Header.Get("X-Linked-Etag") != "" && req.Response.Header.Get("X-Linked-Size") != "" {
		return http.ErrUseLastResponse
	}
	if req.URL.Scheme != c.endpoint.Scheme || req.URL.Host != c.endpoint.Host {
		req.Header.Del("Authorization")
	}
	return nil
}

// transientError is a failure that another attempt may not meet.
type transientError struct{ error }

func (e transientError) Unwrap() error { return e.error }

// retry calls try until it succeeds, fails for good, or has failed too often without
// getting any further.
func retry(ctx context.Context, try func() (reached int64, err error)) error {
	var furthest int64
	for failures := 0; ; failures++ {
		reached, err := try()
		if reached > furthest {
			furthest, failures = reached, 0
		}
		if _, transient := errors.AsType[transientError](err); !transient || failures == maxAttempts-1 {
			return err
		}
		if err := sleep(ctx, firstBackoff<<failures); err != nil {
			return err
		}
	}
}

// do sends a request and hands a good reply to read. Waiting longer than the timeout for
// any byte is a transient failure.
func (c *client) do(ctx context.Context, method, path string, offset int64, read func(*http.Response, io.Reader) error) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	watchdog := time.AfterFunc(c.timeout, func() { cancel(fmt.Errorf("nothing arrived for %v", c.timeout)) })
	defer watchdog.Stop()

	req, err := http.NewRequestWithContext(ctx, method, c.endpoint.String()+path, nil)
	if err != nil {
		return err
	}
	req.Header.Set("User-Agent", "baton")
	if c.token != "" {
		req.Header.Set("Authorization", "Bearer "+c.token)
	}
	if offset > 0 {
		req.Header.Set("Range", fmt.Sprintf("bytes=%d-", offset))
	}
	resp, err := c.http.Do(req)
	if e, ok := errors.AsType[*url.Error](err); ok {
		// Its URL may be a signed one, which is as good as a key.
		return transientError{fmt.Errorf("cannot reach the hub at %s: %w", c.endpoint.Redacted(), e.Err)}
	} else if err != nil {
		return err
	}
	defer resp.Body.Close()
	if resp.StatusCode >= http.StatusBadRequest {
		return c.statusError(resp)
	}
	return read(resp, &watchedBody{resp.Body, watchdog, c.timeout})
}

type watchedBody struct {
	body     io.Reader
	watchdog *time.Timer
	timeout  time.Duration
}

func (w *watchedBody) Read(p []byte) (int, error) {
	w.watchdog.Reset(w.timeout)
	n, err := w.body.Read(p)
	if err != nil && !errors.Is(err, io.EOF) {
		err = transientError{err}
	}
	return n, err
}

func (c *client) statusError(resp *http.Response) error {
	err := fmt.Errorf("the hub answered %d %s", resp.StatusCode, http.StatusText(resp.StatusCode))
	switch status, code := resp.StatusCode, resp.Header.Get("X-Error-Code"); {
	case status >= http.StatusInternalServerError, status == http.StatusTooManyRequests, status == http.StatusRequestTimeout:
		return transientError{err}
	case code == "RevisionNotFound":
		return fmt.Errorf("%w: there is no such revision", err)
	case code == "GatedRepo":
		return fmt.Errorf("%w: the model is gated; accept its terms at %s/%s and set HF_TOKEN", err, c.endpoint.Redacted(), c.id)
	case status == http.StatusUnauthorized, status == http.StatusForbidden, status == http.StatusNotFound:
		return fmt.Errorf("%w: there is no such folder or model, or it needs an HF_TOKEN with access to it", err)
	}
	return err
}

// listing is the files of one commit.
type listing struct {
	commit string
	files  map[string]bool
}

// list looks a revision up. With a cached copy to fall back on it tries once, briefly.
func (c *client) list(ctx context.Context, revision string, haveCopy bool) (listing, error) {
	var info struct {
		SHA      string
		Siblings []struct{ RFilename string }
	}
	get := func() (int64, error) {
		path := "/api/models/" + c.id + "/revision/" + url.PathEscape(revision)
		return 0, c.do(ctx, http.MethodGet, path, 0, func(_ *http.Response, body io.Reader) error {
			if err := json.NewDecoder(io.LimitReader(body, 64<<20)).Decode(&info); err != nil {
				return fmt.Errorf("%s did not answer as a model hub does: %w", c.endpoint.Redacted(), err)
			}
			return nil
		})
	}
	var err error
	if haveCopy {
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, revalidateTimeout)
		defer cancel()
		_, err = get()
	} else {
		err = retry(ctx, get)
	}
	if err != nil {
		return listing{}, err
	}
	if !isCommit(info.SHA) {
		return listing{}, fmt.Errorf("the hub gave %.80q as the commit", info.SHA)
	}
	l := listing{info.SHA, map[string]bool{}}
	for _, sibling := range info.Siblings {
		l.files[sibling.RFilename] = true
	}
	return l, nil
}

// remoteFile is a file of a commit. Its hash is a SHA-256, or for a small file Git's SHA-1.
type remoteFile struct {
	name, path, hash string
	size             int64
}

func (c *client) stat(ctx context.Context, commit, name string) (remoteFile, error) {
	f := remoteFile{name: name, path: (&url.URL{Path: "/" + c.id + "/resolve/" + commit + "/" + name}).EscapedPath()}
	err := retry(ctx, func() (int64, error) {
		return 0, c.do(ctx, http.MethodHead, f.path, 0, func(resp *http.Response, _ io.Reader) (err error) {
			etag := cmp.Or(resp.Header.Get("X-Linked-Etag"), resp.Header.Get("Etag"))
			f.hash = strings.Trim(strings.TrimPrefix(etag, "W/"), `"`)
			f.size, err = strconv.ParseInt(cmp.Or(resp.Header.Get("X-Linked-Size"), resp.Header.Get("Content-Length")), 10, 64)
			if err != nil || f.size < 0 || !isHex(f.hash, 40) && !isHex(f.hash, 64) {
				return errors.New("the hub gave no size or no checksum")
			}
			return nil
		})
	})
	return f, err
}
