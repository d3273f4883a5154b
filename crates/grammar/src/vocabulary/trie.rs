//! A trie of token bytes, flat, with each node's children side by side.

use std::ops::Range;

pub(crate) const ROOT: u32 = 0;

#[derive(Clone, Copy, Default)]
struct Node {
    first_child: u32,
    children_end: u32,
    first_token: u32,
    /// The end of the tokens that stop at this node. Those that go on follow them.
    own_end: u32,
}

pub(crate) struct Trie {
    nodes: Vec<Node>,
    labels: Vec<u8>,
    subtree_end: Vec<u32>,
    tokens: Vec<u32>,
}

impl Trie {
    /// `sorted` holds tokens' bytes and ids, in order of bytes.
    pub fn new(sorted: &[(&[u8], u32)]) -> Self {
        let mut trie = Self {
            nodes: vec![Node::default()],
            labels: vec![0],
            subtree_end: vec![sorted.len() as u32],
            tokens: sorted.iter().map(|&(_, id)| id).collect(),
        };
        let mut unfinished = vec![(ROOT as usize, 0)];
        while let Some((node, depth)) = unfinished.pop() {
            let mut next = trie.nodes[node].first_token as usize;
            let below = &sorted[next..trie.subtree_end[node] as usize];
            let own = below.partition_point(|(bytes, _)| bytes.len() == depth);
            next += own;
            trie.nodes[node].own_end = next as u32;
            let first_child = trie.nodes.len();
            for group in below[own..].chunk_by(|left, right| left.0[depth] == right.0[depth]) {
                trie.nodes.push(Node {
                    first_token: next as u32,
                    ..Node::default()
                });
                trie.labels.push(group[0].0[depth]);
                next += group.len();
                trie.subtree_end.push(next as u32);
            }
            trie.nodes[node].first_child = first_child as u32;
            trie.nodes[node].children_end = trie.nodes.len() as u32;
            unfinished.extend(
                (first_child..trie.nodes.len())
                    .rev()
                    .map(|child| (child, depth + 1)),
            );
        }
        trie
    }

    #[inline(always)]
    pub fn children(&self, node: u32) -> Range<u32> {
        let node = &self.nodes[node as usize];
        node.first_child..node.children_end
    }

    /// The children of `node` whose bytes lie in `bytes`.
    #[inline(always)]
    pub fn children_in(&self, node: u32, bytes: Range<u16>) -> Range<u32> {
        let all = self.children(node);
        let labels = &self.labels[all.start as usize..all.end as usize];
        let below = |limit: u16| {
            all.start + labels.partition_point(|&label| u16::from(label) < limit) as u32
        };
        match labels {
            [first, .., last]
                if bytes.start <= u16::from(*first) && u16::from(*last) < bytes.end =>
            {
                all
            }
            _ => below(bytes.start)..below(bytes.end),
        }
    }

    pub fn child(&self, node: u32, byte: u8) -> Option<u32> {
        self.children_in(node, byte.into()..u16::from(byte) + 1)
            .next()
    }

    #[inline(always)]
    pub fn label(&self, node: u32) -> u8 {
        self.labels[node as usize]
    }

    /// The tokens that end at `node`.
    #[inline(always)]
    pub fn tokens_at(&self, node: u32) -> &[u32] {
        let node = &self.nodes[node as usize];
        &self.tokens[node.first_token as usize..node.own_end as usize]
    }

    /// The tokens that end at `node` or pass through it.
    pub fn tokens_under(&self, node: u32) -> &[u32] {
        &self.tokens[self.nodes[node as usize].first_token as usize
            ..self.subtree_end[node as usize] as usize]
    }
}
