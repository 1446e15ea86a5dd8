package server

import (
	"fmt"
	"mime"
	"net/http"
	"regexp"
	"strings"

	"github.com/rs/cors"

	"github.com/baton-serving/baton/router/internal/api"
)

// originPattern allows a star for any subdomain or for any port, and nowhere else.
var originPattern = regexp.MustCompile(`^[a-z][a-z0-9+.-]*://(\*\.)?([a-z0-9_][a-z0-9_.-]*|\[[0-9a-f:.]+\])(:[0-9]{1,5}|:\*)?$`)

// ParseOrigins checks the values of --allowed-origins, and spells each as a browser sends it.
func ParseOrigins(given []string) ([]string, error) {
	var origins []string
	for _, text := range given {
		origin := strings.TrimSuffix(strings.ToLower(strings.TrimSpace(text)), "/")
		if origin != "*" && (!originPattern.MatchString(origin) || strings.Count(origin, "*") > 1) {
			return nil, fmt.Errorf("--allowed-origins has %q, which is not an origin: "+
				"give a scheme and a host with no path, such as https://chat.example.com, https://*.example.com or http://localhost:*, or * for all", text)
		}
		for scheme, port := range map[string]string{"http://": ":80", "https://": ":443"} {
			if strings.HasPrefix(origin, scheme) {
				origin = strings.TrimSuffix(origin, port)
			}
		}
		origins = append(origins, origin)
	}
	return origins, nil
}

// browserGate decides which web pages may call the client routes.
type browserGate struct {
	// routes matches the paths of the client routes, whatever the method.
	routes *http.ServeMux
	// policy is nil if no origin is allowed.
	policy *cors.Cors
}

func newBrowserGate(origins []string) *browserGate {
	g := &browserGate{routes: http.NewServeMux()}
	g.routes.Handle("/v1/", http.NotFoundHandler()) // so that a page can read the 404 of a route that Baton lacks
	if len(origins) > 0 {
		g.policy = cors.New(cors.Options{
			AllowedOrigins: origins,
			AllowedMethods: []string{http.MethodGet, http.MethodHead, http.MethodPost, http.MethodDelete},
			AllowedHeaders: []string{"*"}, // each release of an SDK sends more of its own
			ExposedHeaders: []string{requestIDHeader, "Request-Id", "Retry-After", "X-Should-Retry"},
			MaxAge:         600,
			// A router is often nearer to the user than the page's own server.
			AllowPrivateNetwork: true,
		})
	}
	return g
}

// cover adds a client route, by its pattern.
func (g *browserGate) cover(pattern string) {
	if _, path, _ := strings.Cut(pattern, " "); !strings.HasPrefix(path, "/v1/") {
		g.routes.Handle(path, http.NotFoundHandler())
	}
}

// guard goes around every other handler, so that each of their errors has the headers too.
func (g *browserGate) guard(next http.Handler) http.Handler {
	withHeaders := next
	if g.policy != nil {
		withHeaders = g.policy.Handler(next)
	}
	return handler(func(w http.ResponseWriter, r *http.Request) error {
		switch _, pattern := g.routes.Handler(r); {
		case pattern == "":
			next.ServeHTTP(w, r)
		case (isPreflight(r) || skipsPreflight(r)) && (g.policy == nil || !g.policy.OriginAllowed(r)):
			return api.Errorf(http.StatusForbidden, "cross_origin",
				"a page of the origin %q may not call this router: add that origin to --allowed-origins", api.Clip(r.Header.Get("Origin")))
		default:
			withHeaders.ServeHTTP(w, r)
		}
		return nil
	})
}

func isPreflight(r *http.Request) bool {
	return r.Method == http.MethodOptions && r.Header.Get("Access-Control-Request-Method") != ""
}

// skipsPreflight reports a POST that any page can have a browser send unasked, as a form does.
// A request with a key or a JSON type has passed a preflight, here or at a proxy in front.
func skipsPreflight(r *http.Request) bool {
	if r.Method != http.MethodPost || !isCrossOrigin(r) {
		return false
	}
	kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
	return kind != "application/json" && bearer(r) == "" && r.Header.Get("X-Api-Key") == ""
}
