package cuda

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

func (o *survey) Sum(_, _, _ backend.Buffer) {
	o.err = errors.ErrUnsupported
}

func (o *survey) Scale(backend.Buffer, backend.Vector) {
	o.err = errors.ErrUnsupported
}

func (o *survey) Activate(backend.Buffer, backend.Activation) {
	o.err = errors.ErrUnsupported
}

func (o *survey) Modulate(_, _ backend.Buffer, _ backend.Activation) {
	o.err = errors.ErrUnsupported
}

func (o *survey) Cap(backend.Buffer, float32) {
	o.err = errors.ErrUnsupported
}

func (o *script) Sum(_, _, _ backend.Buffer) {
	o.err = errors.ErrUnsupported
}

func (o *script) Scale(backend.Buffer, backend.Vector) {
	o.err = errors.ErrUnsupported
}

func (o *script) Activate(backend.Buffer, backend.Activation) {
	o.err = errors.ErrUnsupported
}

func (o *script) Modulate(_, _ backend.Buffer, _ backend.Activation) {
	o.err = errors.ErrUnsupported
}

func (o *script) Cap(backend.Buffer, float32) {
	o.err = errors.ErrUnsupported
}
