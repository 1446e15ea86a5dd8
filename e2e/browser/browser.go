// Package browser drives a headless Chromium for tests, over the DevTools pipe.
package browser

import (
	"bufio"
	"encoding/json"
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"github.com/baton-serving/baton/e2e/harness"
)

// Page is the one tab of a browser that ends with the test.
type Page struct {
	// Requests lists the URLs that the page has asked for, and Errors its uncaught exceptions
	// and the policies that it broke.
	Requests, Errors []string

	t        testing.TB
	in, out  *os.File
	messages *bufio.Reader
	session  string
	calls    int
}

// Open starts Chromium with a window of the given size, and loads url.
func Open(t testing.TB, url string, width, height int) *Page {
	t.Helper()
	p := &Page{t: t}
	theirIn, in, err := os.Pipe()
	p.check(err)
	out, theirOut, err := os.Pipe()
	p.check(err)
	p.in, p.out, p.messages = in, out, bufio.NewReader(out)
	profile, err := os.MkdirTemp("", "chromium")
	p.check(err)
	// The sandbox cannot start as root, which tests in containers are. No name resolves, so
	// the browser reaches only the loopback address that it is given.
	chromium := exec.Command("chromium", "--headless", "--no-sandbox", "--disable-gpu", "--disable-dev-shm-usage", "--hide-scrollbars",
		"--disable-background-networking", "--disable-component-update", "--no-first-run", "--no-proxy-server",
		"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1", "--remote-debugging-pipe", "--user-data-dir="+profile, "about:blank")
	chromium.ExtraFiles = []*os.File{theirIn, theirOut}
	p.check(chromium.Start())
	theirIn.Close()
	theirOut.Close()
	t.Cleanup(func() {
		in.Close() // Chromium exits when its pipe closes
		out.Close()
		defer time.AfterFunc(10*time.Second, func() { _ = chromium.Process.Kill() }).Stop()
		_ = chromium.Wait()
		os.RemoveAll(profile)
	})

	var target struct{ TargetID, SessionID string }
	p.call("Target.createTarget", harness.JSON{"url": "about:blank"}, &target)
	p.call("Target.attachToTarget", harness.JSON{"targetId": target.TargetID, "flatten": true}, &target)
	p.session = target.SessionID
	for _, domain := range []string{"Network", "Runtime", "Log"} {
		p.call(domain+".enable", harness.JSON{}, nil)
	}
	p.Resize(width, height)
	p.call("Page.navigate", harness.JSON{"url": url}, nil)
	p.Await(`location.href != "about:blank" && document.readyState == "complete"`)
	return p
}

// Resize sets the window's size, at one and a half device pixels for each CSS pixel.
func (p *Page) Resize(width, height int) {
	p.call("Emulation.setDeviceMetricsOverride", harness.JSON{"width": width, "height": height, "deviceScaleFactor": 1.5, "mobile": false}, nil)
}

// Eval returns the value of a script, in which $ and $$ select one element and all.
func (p *Page) Eval(script string) any {
	p.t.Helper()
	const prelude = "const $ = (s) => document.querySelector(s), $$ = (s) => [...document.querySelectorAll(s)];"
	var reply struct {
		Result           struct{ Value any }
		ExceptionDetails json.RawMessage
	}
	p.call("Runtime.evaluate", harness.JSON{"expression": "{" + prelude + script + "}", "returnByValue": true}, &reply)
	if reply.ExceptionDetails != nil {
		p.t.Fatalf("%s: %s", script, reply.ExceptionDetails)
	}
	return reply.Result.Value
}

// Await waits until a script's value is true.
func (p *Page) Await(script string) {
	p.t.Helper()
	harness.Await(p.t, script, func() bool { return p.Eval(script) == true })
}

// Screenshot returns the window as a PNG.
func (p *Page) Screenshot() []byte {
	var reply struct{ Data []byte }
	p.call("Page.captureScreenshot", harness.JSON{}, &reply)
	return reply.Data
}

// call sends a command, and notes the events that come before its result.
func (p *Page) call(method string, params harness.JSON, result any) {
	p.t.Helper()
	p.calls++
	command := harness.JSON{"id": p.calls, "method": method, "params": params}
	if p.session != "" {
		command["sessionId"] = p.session
	}
	text, err := json.Marshal(command)
	p.check(err)
	_, err = p.in.Write(append(text, 0))
	p.check(err)
	p.check(p.out.SetReadDeadline(time.Now().Add(harness.Patience)))
	for {
		text, err = p.messages.ReadBytes(0)
		p.check(err)
		var message struct {
			ID            int
			Method        string
			Result, Error json.RawMessage
			Params        struct {
				Request struct{ URL string }
				Entry   struct{ Source string }
			}
		}
		p.check(json.Unmarshal(text[:len(text)-1], &message))
		switch {
		case message.Method == "Network.requestWillBeSent":
			p.Requests = append(p.Requests, message.Params.Request.URL)
		case message.Method == "Runtime.exceptionThrown", slices.Contains([]string{"security", "javascript"}, message.Params.Entry.Source):
			p.Errors = append(p.Errors, string(text))
		case message.ID != p.calls:
		case message.Error != nil:
			p.t.Fatalf("%s: %s", method, message.Error)
		default:
			if result != nil {
				p.check(json.Unmarshal(message.Result, result))
			}
			return
		}
	}
}

func (p *Page) check(err error) {
	p.t.Helper()
	if err != nil {
		p.t.Fatalf("chromium: %v", err)
	}
}
