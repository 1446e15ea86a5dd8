package member

import (
	"context"
	"log/slog"
	"sync/atomic"
)

// idHandler gives each log line the id that the worker has at that time, if it has one.
type idHandler struct {
	slog.Handler
	id *atomic.Pointer[string]
}

func (h idHandler) Handle(ctx context.Context, record slog.Record) error {
	id := h.id.Load()
	if id == nil {
		return h.Handler.Handle(ctx, record)
	}
	return h.Handler.WithAttrs([]slog.Attr{slog.String("worker", *id)}).Handle(ctx, record)
}

func (h idHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return idHandler{h.Handler.WithAttrs(attrs), h.id}
}

func (h idHandler) WithGroup(name string) slog.Handler {
	return idHandler{h.Handler.WithGroup(name), h.id}
}
