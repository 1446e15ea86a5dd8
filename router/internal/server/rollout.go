package server

import (
	"encoding/json"
	"fmt"
	"net/http"

	"github.com/baton-serving/baton/router/internal/api"
	"github.com/baton-serving/baton/router/internal/reply"
)

// mountRollouts adds the routes that pause a model and change its weights. The first three are SGLang's.
func (s *Server) mountRollouts(operator func(string, handler)) {
	operator("POST /pause_generation", s.pauseGeneration)
	operator("POST /continue_generation", s.continueGeneration)
	operator("POST /update_weights_from_disk", s.updateWeights)
	operator("GET /admin/weights", s.wantedWeights)
	operator("DELETE /admin/weights", s.forgetWeights)
}

// parseCommand lets go of the body before the command, which may take minutes, is carried out.
func parseCommand[T any](s *Server, w http.ResponseWriter, r *http.Request, parse func([]byte) (*T, error)) (command *T, err error) {
	err = s.withBody(w, r, func(body []byte) error {
		command, err = parse(body)
		return err
	})
	return command, err
}

func (s *Server) pauseGeneration(w http.ResponseWriter, r *http.Request) error {
	req, err := parseCommand(s, w, r, func(body []byte) (*api.Pause, error) { return api.ParsePause(body, s.Fleet.PauseTimeout()) })
	if err != nil {
		return err
	}
	control, err := s.Fleet.Pause(r.Context(), req.Model, req.Mode, req.Limit)
	if err != nil {
		return err
	}
	message := fmt.Sprintf("generation is paused for the model %q, for at most %v", control.Model, control.Pause.Limit)
	return writeJSON(w, object{"status": "ok", "message": message})
}

func (s *Server) continueGeneration(w http.ResponseWriter, r *http.Request) error {
	req, err := parseCommand(s, w, r, api.ParseContinue)
	if err != nil {
		return err
	}
	if err := s.Fleet.Continue(r.Context(), req.Model); err != nil {
		return err
	}
	return writeJSON(w, object{"status": "ok", "message": "generation continues"})
}

// updateWeights answers a failure in both shapes: SGLang's clients read success and message.
func (s *Server) updateWeights(w http.ResponseWriter, r *http.Request) error {
	req, err := parseCommand(s, w, r, api.ParseUpdateWeights)
	if req == nil {
		return updateFailed(w, r, err)
	}
	update, err := s.Fleet.UpdateWeights(r.Context(), req.Model, req.Path, req.Version)
	if err != nil {
		return updateFailed(w, r, err)
	}
	return writeJSON(w, object{
		"success": true, "weight_version": update.Version,
		"message": fmt.Sprintf("every worker has the weights %q (%d in all)", update.Version, update.Workers),
	})
}

func updateFailed(w http.ResponseWriter, r *http.Request, err error) error {
	if r.Body != http.NoBody { // it is unread, which the common path deals with
		return err
	}
	failure := asAPIError(err)
	answer := object{"success": false, "message": failure.Message}
	if err := json.Unmarshal(reply.OpenAIErrors.Body(failure, ""), &answer); err != nil {
		return err
	}
	body, err := json.Marshal(answer)
	if err == nil {
		writeBody(w, failure.Status, body)
	}
	return err
}

func (s *Server) wantedWeights(w http.ResponseWriter, r *http.Request) error {
	control, err := s.Fleet.Control(r.URL.Query().Get("model"))
	if err != nil {
		return err
	}
	return writeJSON(w, control)
}

func (s *Server) forgetWeights(w http.ResponseWriter, r *http.Request) error {
	control, err := s.Fleet.ForgetWeights(r.Context(), r.URL.Query().Get("model"))
	if err != nil {
		return err
	}
	return writeJSON(w, control)
}
