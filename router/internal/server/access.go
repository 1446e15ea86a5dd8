package server

import (
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/tenant"
)

// Access says who may call what.
type Access struct {
	Keys *tenant.Directory
	// Hosts are names under which admin routes answer without a key, besides private ones.
	Hosts []string
	// Origins are those of the web pages that may call client routes, as ParseOrigins gives them.
	Origins []string
}

func (a Access) client(next http.Handler) http.Handler {
	return handler(func(w http.ResponseWriter, r *http.Request) error {
		if a.Keys.HasClientKeys() {
			team, ok := a.Keys.Client(bearer(r))
			if !ok {
				team, ok = a.Keys.Client(apiKey(r))
			}
			if !ok {
				return unauthorized(w, "API key")
			}
			r = r.WithContext(tenant.NewContext(r.Context(), team))
		}
		next.ServeHTTP(w, r)
		return nil
	})
}

func (a Access) admin(next http.Handler) http.Handler {
	return handler(func(w http.ResponseWriter, r *http.Request) error {
		switch {
		case isCrossOrigin(r):
			return api.Errorf(http.StatusForbidden, "cross_origin", "admin routes cannot be called by a page of another origin")
		case a.Keys.HasAdminKeys():
			if !a.Keys.IsAdmin(bearer(r)) && !a.Keys.IsAdmin(apiKey(r)) {
				return unauthorized(w, "admin key")
			}
		case a.Keys.HasClientKeys():
			return api.Errorf(http.StatusForbidden, "admin_disabled", "admin routes are off, because the router has --api-key or --tenants-file, and no --admin-key")
		case !a.trusts(r.Host):
			return api.Errorf(http.StatusForbidden, "host_not_allowed",
				"admin routes do not answer under the name %q: add it to --allowed-hosts, or set --admin-key", api.Clip(r.Host))
		}
		w.Header().Set("Cache-Control", "no-store")
		next.ServeHTTP(w, r)
		return nil
	})
}

// bearer is the key that a request presents. No key is empty.
func bearer(r *http.Request) string {
	scheme, key, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	if !strings.EqualFold(scheme, "Bearer") {
		return ""
	}
	return strings.TrimSpace(key)
}

// apiKey is where Anthropic's clients put the key. They may send a bearer of another service's beside it.
func apiKey(r *http.Request) string { return r.Header.Get("X-Api-Key") }

func unauthorized(w http.ResponseWriter, what string) error {
	w.Header().Set("WWW-Authenticate", "Bearer")
	return api.Errorf(http.StatusUnauthorized, "invalid_api_key", "the %s is missing or wrong: send it as \"Authorization: Bearer KEY\" or \"x-api-key: KEY\"", what)
}

// isCrossOrigin goes by headers that a page cannot set. Unlike net/http's own protection
// it covers GET too, but lets a person follow a link.
func isCrossOrigin(r *http.Request) bool {
	if site := r.Header.Get("Sec-Fetch-Site"); site != "" {
		isLink := r.Method == http.MethodGet && r.Header.Get("Sec-Fetch-Dest") == "document"
		return site != "same-origin" && site != "none" && !isLink
	}
	origin := r.Header.Get("Origin")
	parsed, err := url.Parse(origin)
	return origin != "" && (err != nil || !strings.EqualFold(parsed.Host, r.Host))
}

// trusts guards against DNS rebinding, where a page points its own domain at the router
// and so becomes same-origin. It takes only names that nobody can register.
func (a Access) trusts(hostPort string) bool {
	host := strings.TrimSuffix(strings.ToLower((&url.URL{Host: hostPort}).Hostname()), ".")
	if _, err := netip.ParseAddr(host); err == nil || !strings.Contains(host, ".") {
		return true
	}
	switch host[strings.LastIndexByte(host, '.'):] {
	case ".localhost", ".local", ".internal", ".svc":
		return true
	}
	return slices.ContainsFunc(a.Hosts, func(allowed string) bool { return strings.EqualFold(allowed, host) })
}
