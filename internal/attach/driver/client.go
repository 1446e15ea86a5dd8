package driver

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"
)

const (
	dialTimeout = 3 * time.Second
	// idleTimeout is under the 5 s after which both engines close a connection, so that no
	// request is sent into one that is closing.
	idleTimeout  = 3 * time.Second
	maxIdleConns = 1024
	// maxErrorBytes bounds the body of a reply that is not 200.
	maxErrorBytes = 64 << 10
)

// Client makes HTTP calls to one engine. Its errors wrap [ErrUnreachable], or are a
// *[StatusError] or the cause of the context.
type Client struct {
	base *url.URL
	key  string
	http *http.Client
}

// ParseURL reads an engine's address as people type it: with or without http://, and with or
// without the /v1 that OpenAI's clients want. The error is a *[SetupError].
func ParseURL(address string) (*url.URL, error) {
	address = strings.TrimSpace(address)
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	base, err := url.Parse(address)
	if err != nil || base.Hostname() == "" || base.Scheme != "http" && base.Scheme != "https" || base.RawQuery != "" {
		return nil, Setupf("the engine's URL is not valid: give one such as http://127.0.0.1:8000")
	}
	if base.User != nil {
		return nil, Setupf("the engine's URL must not hold a password: give its key with --engine-api-key-file")
	}
	base.Path = strings.TrimSuffix(strings.TrimRight(base.Path, "/"), "/v1")
	base.Fragment = ""
	return base, nil
}

// NewClient takes an address as [ParseURL] does. Key is empty if the engine has none.
func NewClient(address, key string) (*Client, error) {
	base, err := ParseURL(address)
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		DialContext:         (&net.Dialer{Timeout: dialTimeout}).DialContext,
		TLSHandshakeTimeout: dialTimeout,
		IdleConnTimeout:     idleTimeout,
		MaxIdleConnsPerHost: maxIdleConns,
		DisableCompression:  true,
	}
	stayHere := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return &Client{base: base, key: key, http: &http.Client{Transport: transport, CheckRedirect: stayHere}}, nil
}

// URL is the engine's address, for messages.
func (c *Client) URL() string { return c.base.String() }

// Host is the engine's host name or IP address.
func (c *Client) Host() string { return c.base.Hostname() }

// Request is a POST if it has a body, and otherwise a GET.
type Request struct {
	Path string
	// Body is sent as JSON.
	Body   any
	Header http.Header
}

// Open returns a reply whose status is 200. The caller closes its body.
func (c *Client) Open(ctx context.Context, r Request) (*http.Response, error) {
	method, body := http.MethodGet, new(bytes.Buffer)
	if r.Body != nil {
		method = http.MethodPost
		encoder := json.NewEncoder(body)
		encoder.SetEscapeHTML(false)
		if err := encoder.Encode(r.Body); err != nil {
			return nil, err
		}
	}
	request, err := http.NewRequestWithContext(ctx, method, c.URL()+r.Path, body)
	if err != nil {
		return nil, err
	}
	for name, values := range r.Header {
		request.Header[name] = values
	}
	if r.Body != nil {
		request.Header.Set("Content-Type", "application/json")
	}
	if c.key != "" {
		request.Header.Set("Authorization", "Bearer "+c.key)
	}
	response, err := c.http.Do(request)
	if err != nil {
		return nil, broken(ctx, err)
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		text, _ := io.ReadAll(io.LimitReader(response.Body, maxErrorBytes)) // the status says enough
		return nil, newStatusError(response.StatusCode, response.Header.Get("Content-Type"), text)
	}
	return response, nil
}

// Read returns a whole reply.
func (c *Client) Read(ctx context.Context, r Request) ([]byte, error) {
	response, err := c.Open(ctx, r)
	if err != nil {
		return nil, err
	}
	defer response.Body.Close()
	return readWhole(ctx, response.Body)
}

// Call decodes a reply's JSON, unless into is nil.
func (c *Client) Call(ctx context.Context, r Request, into any) error {
	body, err := c.Read(ctx, r)
	if err != nil || into == nil {
		return err
	}
	if err := json.Unmarshal(body, into); err != nil {
		return fmt.Errorf("%w to %s: %w", ErrMalformed, r.Path, err)
	}
	return nil
}

// Recognize is Call for a route by which an engine is known. It returns [ErrOtherKind] for a
// server that lacks the route, and a *[SetupError] for one that refuses the key.
func (c *Client) Recognize(ctx context.Context, r Request, into any) error {
	// A server that is starting may accept a connection long before it answers.
	const patience = 10 * time.Second
	ctx, cancel := context.WithTimeoutCause(ctx, patience, fmt.Errorf("it is silent for %v", patience))
	defer cancel()
	err := c.Call(ctx, r, into)
	switch status := StatusOf(err); {
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		if c.key == "" {
			return Setupf("the engine at %s needs a key: give that of its --api-key with --engine-api-key-file", c.URL())
		}
		return Setupf("the engine at %s refuses the key: give that of its --api-key with --engine-api-key-file", c.URL())
	case status >= http.StatusInternalServerError:
		return fmt.Errorf("%w: %w", ErrUnreachable, err)
	case status != 0, errors.Is(err, ErrMalformed):
		return fmt.Errorf("%w: %w", ErrOtherKind, err)
	}
	return err
}

func readWhole(ctx context.Context, body io.Reader) ([]byte, error) {
	whole, err := io.ReadAll(io.LimitReader(body, maxReplyBytes+1))
	if err != nil {
		return nil, broken(ctx, err)
	}
	if len(whole) > maxReplyBytes {
		return nil, fmt.Errorf("the engine's reply is over %d MiB", maxReplyBytes>>20)
	}
	return whole, nil
}

// broken is the error of a connection that failed.
func broken(ctx context.Context, err error) error {
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	if call, ok := errors.AsType[*url.Error](err); ok {
		err = call.Err
	}
	return fmt.Errorf("%w: %w", ErrUnreachable, err)
}
