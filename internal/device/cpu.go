package device

import (
	"errors"

	"github.com/baton-serving/baton/internal/backend"
)

func openCPU(Options) (backend.Device, error) {
	return nil, errors.New("this build has no CPU backend")
}
