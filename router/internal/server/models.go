package server

import (
	"net/http"
	"time"

	"github.com/baton-serving/baton/internal/cluster/version"
	"github.com/baton-serving/baton/internal/observe/adminapi"
	"github.com/baton-serving/baton/router/internal/fleet"
	"github.com/baton-serving/baton/router/internal/reply"
)

type object = map[string]any

func modelCard(r *http.Request, listing fleet.Listing) object {
	revision := listing.Revision
	card := object{
		"id": listing.Name, "object": "model", "created": revision.Created.Unix(), "owned_by": "baton",
		"root": revision.Model.GetSource(), "max_model_len": revision.Limits().Sequence,
	}
	if listing.Adapter != "" {
		card["parent"] = listing.Model
	}
	if isAnthropic(r) {
		card["type"], card["display_name"], card["lifecycle"] = "model", listing.Name, "active"
		card["created_at"], card["max_input_tokens"] = revision.Created.UTC().Format(time.RFC3339), revision.Limits().Sequence-1
	}
	return card
}

func (s *Server) models(w http.ResponseWriter, r *http.Request) error {
	cards := []object{}
	for _, listing := range s.Fleet.Listings() {
		cards = append(cards, modelCard(r, listing))
	}
	list := object{"object": "list", "data": cards}
	if isAnthropic(r) {
		list["has_more"], list["first_id"], list["last_id"] = false, nil, nil
		if len(cards) > 0 {
			list["first_id"], list["last_id"] = cards[0]["id"], cards[len(cards)-1]["id"]
		}
	}
	return writeJSON(w, list)
}

func (s *Server) model(w http.ResponseWriter, r *http.Request) error {
	name := r.PathValue("id")
	if name == "" {
		return s.models(w, r)
	}
	revision, err := s.Fleet.Lookup(name)
	if err != nil {
		return err
	}
	return writeJSON(w, modelCard(r, fleet.Listing{Name: name, Target: s.Fleet.Resolve(name), Revision: revision}))
}

// describeModel has the fields that SGLang's clients read from both of its info routes.
func (s *Server) describeModel(r *http.Request) (*fleet.Revision, object, error) {
	revision, err := s.Fleet.Lookup(r.URL.Query().Get("model"))
	if err != nil {
		return nil, nil, err
	}
	source := revision.Model.GetSource()
	return revision, object{"model_path": source, "tokenizer_path": source, "served_model_name": revision.Model.GetName()}, nil
}

func (s *Server) modelInfo(w http.ResponseWriter, r *http.Request) error {
	revision, info, err := s.describeModel(r)
	if err != nil {
		return err
	}
	info["is_generation"], info["model_type"] = true, revision.Model.GetArchitecture()
	info["weight_version"] = reply.VersionName(revision.Model.GetWeightVersion())
	return writeJSON(w, info)
}

func (s *Server) serverInfo(w http.ResponseWriter, r *http.Request) error {
	revision, info, err := s.describeModel(r)
	if err != nil {
		return err
	}
	var kvTokens int64
	for _, worker := range s.Fleet.Describe().Workers {
		if worker.Model == revision.Model.GetName() && worker.Role == "decode" && worker.State == adminapi.Ready {
			kvTokens += worker.KVTokens.Used + worker.KVTokens.Evictable + worker.KVTokens.Free
		}
	}
	limits := revision.Limits()
	info["version"], info["page_size"], info["max_total_num_tokens"] = version.String(), revision.PageSize, kvTokens
	info["context_length"], info["max_req_input_len"] = limits.Context, limits.Sequence-1
	return writeJSON(w, info)
}
