package cpu

import (
	"errors"

	"github.com/baton-serving/baton/internal/backend"
)

// These operations are not written yet, and fail.

func (o *pass) Recur(_, _, _ backend.Buffer, _ *backend.Recurrence) {
	o.err = errors.ErrUnsupported
}

// NewStatePool fails.
func (*device) NewStatePool(backend.StateLayout, int) (backend.StatePool, error) {
	return nil, errors.ErrUnsupported
}
