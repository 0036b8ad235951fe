package dashboard

import (
	"context"
	"errors"
	"slices"

	"github.com/rabbit-qps/rabbit-qps/admin"
	"github.com/rabbit-qps/rabbit-qps/problem"
)

// noStatusError carries this instance's problems, which may be why no owner answers.
type noStatusError struct {
	error
	problems []problem.Problem
}

func (e noStatusError) Unwrap() error { return e.error }

// status is the owner's view, with the problems that only this instance has.
func (a *api) status(ctx context.Context, s *session, request admin.Request) (admin.Reply, error) {
	status, err := s.client.Status(ctx, request)
	switch {
	case err == nil, errors.Is(err, admin.ErrNoOwner), errors.Is(err, admin.ErrNotInstalled):
		// The broker checks the permission before it looks for the exchange or the owner.
		s.maySeeStatus.Store(true)
	case errors.Is(err, admin.ErrForbidden):
		s.maySeeStatus.Store(false)
	}
	if !s.maySeeStatus.Load() {
		return admin.Reply{}, err
	}
	if err != nil {
		return admin.Reply{}, noStatusError{err, a.instance.Problems()}
	}
	for _, own := range a.instance.Problems() {
		if !slices.ContainsFunc(status.Problems, func(p problem.Problem) bool { return p.Kind == own.Kind && p.Subject == own.Subject }) {
			status.Problems = append(status.Problems, own)
		}
	}
	return admin.Reply{Status: &status}, nil
}
