package vllm

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"
)

type adapter struct{ name, path string }

func (s *Server) adapterIndex(name string) int {
	return slices.IndexFunc(s.adapters, func(a adapter) bool { return a.name == name })
}

// findModel returns the name that a reply has, which is the first of the model's, and the adapter.
func (s *Server) findModel(name string) (replyName, adapter string, err error) {
	names := s.config.ServedModelName
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case name == "" || slices.Contains(names, name):
		return names[0], "", nil
	case s.adapterIndex(name) >= 0:
		return name, name, nil
	}
	message := fmt.Sprintf("The model `%s` does not exist. Valid aliases: %s.", name, strings.Join(names, ", "))
	return "", "", &apiError{Message: message, Type: "NotFoundError", Param: "model", Code: http.StatusNotFound}
}

func (s *Server) models(w http.ResponseWriter, _ *http.Request) error {
	var cards []object
	add := func(name, root string, parent, context any) {
		now := time.Now().Unix() // not the engine's start
		cards = append(cards, object{
			"id": name, "object": "model", "created": now, "owned_by": "vllm", "root": root, "parent": parent, "max_model_len": context,
			"permission": []object{{"id": "modelperm-" + randomID(), "object": "model_permission", "created": now}},
		})
	}
	for _, name := range s.config.ServedModelName {
		add(name, s.config.Model, nil, s.engine.Limits.Context)
	}
	s.mu.Lock()
	for _, a := range s.adapters {
		add(a.name, a.path, s.config.ServedModelName[0], nil)
	}
	s.mu.Unlock()
	return reply(w, object{"object": "list", "data": cards})
}

func invalidInput(format string, args ...any) error {
	return &apiError{Message: fmt.Sprintf(format, args...), Type: "InvalidUserInput", Code: http.StatusBadRequest}
}

func (s *Server) addAdapter(a adapter, replace bool) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch index := s.adapterIndex(a.name); {
	case a.name == "" || a.path == "":
		return invalidInput("Both 'lora_name' and 'lora_path' must be provided.")
	case slices.Contains(s.config.ServedModelName, a.name):
		return invalidInput("The lora adapter '%s' conflicts with a served base model.", a.name)
	case !s.config.EnableLora:
		return &apiError{Message: "LoRA is not enabled. Use --enable-lora to enable LoRA.", Type: errInternal.Type, Code: errInternal.Code}
	case index < 0:
		s.adapters = append(s.adapters, a)
	case replace:
		s.adapters[index] = a
	default:
		return invalidInput("The lora adapter '%s' has already been loaded.", a.name)
	}
	return nil
}

func (s *Server) loadAdapter(w http.ResponseWriter, r *http.Request) error {
	var request struct {
		Name    string `json:"lora_name" is:"required"`
		Path    string `json:"lora_path" is:"required"`
		Replace bool   `json:"load_inplace"`
	}
	if err := s.decode(r, &request); err != nil {
		return err
	}
	if err := s.addAdapter(adapter{request.Name, request.Path}, request.Replace); err != nil {
		return err
	}
	fmt.Fprintf(w, "Success: LoRA adapter '%s' added successfully.", request.Name)
	return nil
}

func (s *Server) unloadAdapter(w http.ResponseWriter, r *http.Request) error {
	var request struct {
		Name string `json:"lora_name" is:"required"`
		ID   *int   `json:"lora_int_id"`
	}
	if err := s.decode(r, &request); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	index := s.adapterIndex(request.Name)
	if index < 0 {
		return &apiError{Message: fmt.Sprintf("The lora adapter '%s' cannot be found.", request.Name), Type: "NotFoundError", Code: http.StatusNotFound}
	}
	s.adapters = slices.Delete(s.adapters, index, index+1)
	fmt.Fprintf(w, "Success: LoRA adapter '%s' removed successfully.", request.Name)
	return nil
}
