// Command standin runs a stand-in engine on loopback, so that a test can kill and freeze it.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/signal"
	"syscall"

	"github.com/alecthomas/kong"
)

type cli struct {
	Port       uint16 `help:"Port on 127.0.0.1; 0 takes a free one."`
	Supervised bool   `help:"Exit when standard input closes."`

	// Each command's Run is given the *cli.
	VLLM   vllmCmd   `cmd:"" name:"vllm" help:"Stand in for vLLM."`
	SGLang sglangCmd `cmd:"" name:"sglang" help:"Stand in for SGLang."`
}

// face is an engine's HTTP server.
type face interface {
	http.Handler
	Close()
}

func main() {
	var c cli
	command := kong.Parse(&c, kong.Name("standin"), kong.Description("Run a stand-in for an inference engine."))
	command.FatalIfErrorf(command.Run(&c))
}

// serve prints the engine's address, and serves it until a signal.
func (c *cli) serve(engine face, err error) error {
	if err != nil {
		return err
	}
	defer engine.Close()
	listener, err := net.Listen("tcp", fmt.Sprintf("127.0.0.1:%d", c.Port))
	if err != nil {
		return err
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if c.Supervised {
		go func() {
			_, _ = io.Copy(io.Discard, os.Stdin)
			stop()
		}()
	}
	server := &http.Server{Handler: engine}
	context.AfterFunc(ctx, func() { _ = server.Close() })
	fmt.Printf("listening on http://%s\n", listener.Addr())
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
