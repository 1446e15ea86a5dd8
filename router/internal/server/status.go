package server

import (
	"time"

	"github.com/baton-serving/baton/internal/observe/diagnosis"
)

// diagnosedRequests bounds the running and the recent timelines that a diagnosis reads.
const diagnosedRequests = 500

func (s *Server) cluster() diagnosis.Cluster {
	return diagnosis.Cluster{
		Workers: s.Fleet.Describe(), Requests: s.Service.History.List(diagnosedRequests), SLOTPOT: s.SLO.TPOT, Now: time.Now(),
	}
}
