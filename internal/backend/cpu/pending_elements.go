package cpu

import (
	"errors"

	"github.com/baton-serving/baton/internal/backend"
)

// These operations are not written yet, and fail.

func (o *pass) Sum(_, _, _ backend.Buffer) {
	o.err = errors.ErrUnsupported
}

func (o *pass) Scale(backend.Buffer, backend.Vector) {
	o.err = errors.ErrUnsupported
}

func (o *pass) Activate(backend.Buffer, backend.Activation) {
	o.err = errors.ErrUnsupported
}

func (o *pass) Modulate(_, _ backend.Buffer, _ backend.Activation) {
	o.err = errors.ErrUnsupported
}

func (o *pass) Cap(backend.Buffer, float32) {
	o.err = errors.ErrUnsupported
}
