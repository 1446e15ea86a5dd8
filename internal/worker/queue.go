package worker

import "sync"

// queue counts the attempts in a stage that comes before the engine's.
type queue struct {
	mu           sync.Mutex
	all, offline queued
}

type queued struct{ attempts, tokens int }

// enter adds an attempt unless the queue is full. Offline work takes no room from the rest.
func (q *queue) enter(a *Attempt, limit int) (entered bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	ahead := q.all.attempts
	if !a.Spec.GetOffline() {
		ahead -= q.offline.attempts
	}
	if ahead >= limit {
		return false
	}
	q.add(a, 1)
	return true
}

func (q *queue) leave(a *Attempt) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.add(a, -1)
}

func (q *queue) add(a *Attempt, sign int) {
	tokens := sign * len(a.Spec.GetTokens())
	q.all = queued{q.all.attempts + sign, q.all.tokens + tokens}
	if a.Spec.GetOffline() {
		q.offline = queued{q.offline.attempts + sign, q.offline.tokens + tokens}
	}
}

func (q *queue) counts() (all, offline queued) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.all, q.offline
}
