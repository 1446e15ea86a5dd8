package diagnosis

import (
	"context"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/url"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/baton-serving/baton/internal/observe/metrics/page"
)

const fetchTimeout = 15 * time.Second

// AskRouter fetches a router's own report.
func AskRouter(ctx context.Context, address, adminKey string) (Report, error) {
	target, err := parseURL(address)
	if err != nil {
		return Report{}, err
	}
	// People paste the base URL that their OpenAI client uses.
	target.Path = strings.TrimSuffix(strings.TrimRight(target.Path, "/"), "/v1") + "/admin/status"
	body, err := get(ctx, target, adminKey)
	var refusal statusError
	switch {
	case errors.As(err, &refusal) && refusal.code == http.StatusNotFound:
		return Report{}, fmt.Errorf("%w: give the router's --admin-port in --url, or use --metrics for SGLang or vLLM", err)
	case errors.As(err, &refusal) && refusal.code == http.StatusUnauthorized:
		return Report{}, fmt.Errorf("%w: give the router's admin key with --admin-key or BATON_ADMIN_KEY", err)
	case errors.As(err, &refusal) && refusal.reason != "":
		return Report{}, fmt.Errorf("%w: %s", err, refusal.reason)
	case errors.As(err, &refusal) && refusal.code == http.StatusBadRequest && target.Scheme == "http":
		return Report{}, fmt.Errorf("%w: if the router has --tls-cert, start --url with https://", err)
	case errors.As(err, new(x509.UnknownAuthorityError)):
		return Report{}, fmt.Errorf("%w: trust its authority, or on Linux name that certificate in SSL_CERT_FILE", err)
	case err != nil:
		return Report{}, fmt.Errorf("%w: is a router running at --url?", err)
	}
	defer body.Close()
	var report Report
	if json.NewDecoder(io.LimitReader(body, 64<<20)).Decode(&report) != nil || report.Source == "" {
		return Report{}, fmt.Errorf("%s did not answer as a Baton router does; for another server, use --metrics", target.Redacted())
	}
	return report, nil
}

// ReadPages diagnoses metrics pages together. A source is a file, a URL, or "-" for stdin.
func ReadPages(ctx context.Context, sources []string, stdin io.Reader) (Report, error) {
	all := page.Page{}
	var names []string
	for _, source := range sources {
		body, name, err := open(ctx, source, stdin)
		if err != nil {
			return Report{}, err
		}
		p, err := page.Parse(body)
		body.Close()
		if err != nil {
			return Report{}, fmt.Errorf("%s: %s", name, printable(err.Error()))
		}
		all.Add(p)
		names = append(names, name)
	}
	report, err := FromPage(all)
	if err != nil {
		return Report{}, fmt.Errorf("%s: %w", strings.Join(names, ", "), err)
	}
	return report, nil
}

func open(ctx context.Context, source string, stdin io.Reader) (body io.ReadCloser, name string, err error) {
	if source == "-" {
		return io.NopCloser(stdin), "standard input", nil
	}
	if !strings.Contains(source, "://") {
		file, err := os.Open(source)
		hostAndPort := regexp.MustCompile(`^[^/]+:\d+(/|$)`)
		if !errors.Is(err, fs.ErrNotExist) || !hostAndPort.MatchString(source) {
			return file, source, err
		}
	}
	target, err := parseURL(source)
	if err != nil {
		return nil, "", err
	}
	if strings.Trim(target.Path, "/") == "" {
		target.Path = "/metrics"
	}
	body, err = get(ctx, target, "")
	return body, target.Redacted(), err
}

func parseURL(address string) (*url.URL, error) {
	if !strings.Contains(address, "://") {
		address = "http://" + address
	}
	target, err := url.Parse(address)
	if err != nil || target.Host == "" || target.Scheme != "http" && target.Scheme != "https" {
		return nil, fmt.Errorf("%q is not an http or https URL", address)
	}
	return target, nil
}

type statusError struct {
	url  string
	code int
	// reason is the message of an error in OpenAI's shape, if the answer was one.
	reason string
}

func (e statusError) Error() string {
	return fmt.Sprintf("%s answered %d %s", e.url, e.code, http.StatusText(e.code))
}

func get(ctx context.Context, target *url.URL, key string) (io.ReadCloser, error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, target.String(), nil)
	if err != nil {
		return nil, err
	}
	if key != "" {
		request.Header.Set("Authorization", "Bearer "+key)
	}
	reply, err := (&http.Client{Timeout: fetchTimeout}).Do(request)
	if err != nil {
		return nil, err
	}
	if reply.StatusCode != http.StatusOK {
		defer reply.Body.Close()
		var answer struct{ Error struct{ Message string } }
		_ = json.NewDecoder(io.LimitReader(reply.Body, 4<<10)).Decode(&answer) // any other body gives no reason
		return nil, statusError{target.Redacted(), reply.StatusCode, printable(answer.Error.Message)}
	}
	return reply.Body, nil
}
