"""MaxSim and its derivatives, pair by pair in float64."""

import numpy as np


def products(query, document):
    """Summed alike for every row, unlike BLAS's, so that equal rows tie."""
    with np.errstate(invalid="ignore"):
        return (query[:, None] * document[None]).sum(2)


def score(query, document):
    with np.errstate(invalid="ignore"):
        return products(query, document).max(1).sum() if len(document) else -np.inf


def shares(query, document):
    """(Lq, Ld): the slope of the score in each product."""
    found = products(query, document)
    wins = (found == found.max(1, keepdims=True, initial=-np.inf)) | np.isnan(found)
    return wins / np.maximum(wins.sum(1, keepdims=True), 1)


def gradients(queries, documents, pairs, grads):
    d_queries, d_documents = ([np.zeros_like(a) for a in items] for items in (queries, documents))
    for (q, d), grad in zip(pairs, grads, strict=True):
        weights = grad * shares(queries[q], documents[d])
        d_queries[q] += weights @ documents[d]
        d_documents[d] += weights.T @ queries[q]
    return d_queries, d_documents


def tangent(query, document, t_query, t_document):
    return (shares(query, document) * (t_query @ document.T + query @ t_document.T)).sum()
