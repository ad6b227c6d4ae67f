"""Training the patch classifier, which rejects false proposals, names damage and refines boxes, and its teacher."""

from pathlib import Path

import torch
from numpy.random import Generator
from torch import Tensor, nn
from torch.nn import functional

from train.data.photos import BACKGROUND_CLASS, BLAST_CLASS
from train.models.detector import FEATURE_CHANNEL_COUNT, PATCH_SIZE_PIXELS, PatchClassifier, PatchOutput, pool_features
from train.models.layers import use_mixed_precision
from train.models.teacher import EMBEDDING_WIDTH, FROZEN_BLOCK_COUNT, TOKEN_WIDTH, Teacher, TeacherOutput
from train.training.echoing import DihedralTransform, EchoBuffer
from train.training.loop import run_training_loop
from train.training.patch_sampler import PatchBatch, PatchSampler

# Without a teacher to constrain the backbone, a high learning rate erases its ImageNet features, which are what
# generalises to other fields.
_BACKBONE_LEARNING_RATE = 4e-4
_DISTILLED_BACKBONE_LEARNING_RATE = 1.2e-3
_HEAD_LEARNING_RATE = 2e-3
_ECHO_COUNT = 2
_DISTILLED_ECHO_COUNT = 4
_BOX_LOSS_WEIGHT = 0.5
_OTHER_DAMAGE_BOX_WEIGHT = 0.3  # its boxes are looser than those of blast, which get 1 more

_TEACHER_LEARNING_RATE = 7e-5  # of its last block
_TEACHER_LAYER_DECAY = 0.85  # multiplies the learning rate for each earlier block
_TEACHER_HEAD_LEARNING_RATE = 1e-3

_LABEL_LOSS_WEIGHT = 0.5  # in distillation; the teacher's logits get the remainder
_FEATURE_LOSS_WEIGHT = 2.0  # the teacher's features teach more than its logits do
_TEMPERATURE = 2.0


class DistillationLoss(nn.Module):
    """The distance between the patch classifier and the teacher, in logits and in features.

    Its two linear layers project the classifier's features to the teacher's width. They are not exported.
    """

    def __init__(self) -> None:
        super().__init__()
        # The attribute names are state-dict keys.
        self.summary = nn.Linear(2 * FEATURE_CHANNEL_COUNT, EMBEDDING_WIDTH)
        self.maps = nn.Linear(FEATURE_CHANNEL_COUNT, TOKEN_WIDTH)

    def forward(self, output: PatchOutput, target: TeacherOutput, transform: DihedralTransform) -> Tensor:
        """Return the loss. `output` is for patches under `transform`, and `target` for the untransformed patches."""
        student_log_probabilities = (output.logits / _TEMPERATURE).log_softmax(1)
        teacher_log_probabilities = (target.logits / _TEMPERATURE).log_softmax(1)
        divergence = functional.kl_div(
            student_log_probabilities, teacher_log_probabilities, reduction="batchmean", log_target=True
        )
        logit_loss = divergence * _TEMPERATURE**2
        feature_loss = functional.mse_loss(self.summary(pool_features(output.feature_maps)), target.embedding)
        projected_maps = self.maps(output.feature_maps.permute(0, 2, 3, 1))  # (N, 4, 4, 384)
        feature_loss += functional.mse_loss(projected_maps, transform.transform_maps(target.feature_maps))
        return (1 - _LABEL_LOSS_WEIGHT) * logit_loss + _FEATURE_LOSS_WEIGHT * feature_loss


class Student(nn.Module):
    """The patch classifier and its distillation layers, which are trained and saved together."""

    def __init__(self, class_count: int, is_pretrained: bool = False) -> None:
        """Create the layers. The arguments and errors are those of `PatchClassifier`."""
        super().__init__()
        # The attribute names are state-dict keys.
        self.patch_classifier = PatchClassifier(class_count, is_pretrained)
        self.distillation = DistillationLoss()


def train_patch_classifier(
    student: Student,
    sampler: PatchSampler,
    step_count: int,
    seed: int,
    checkpoint_path: Path,
    teacher: Teacher | None = None,
) -> None:
    """Train `student` for `step_count` steps on batches from `sampler`, distilling from `teacher` if it is given.

    Training resumes from `checkpoint_path` if that file exists.
    """
    classifier = student.patch_classifier.to(memory_format=torch.channels_last)

    def sample_batch(rng: Generator) -> tuple[PatchBatch, TeacherOutput | None]:
        batch = sampler.sample_batch(rng)
        return batch, _compute_teacher_targets(teacher, batch.patches) if teacher else None

    batches = EchoBuffer(sample_batch, _DISTILLED_ECHO_COUNT if teacher else _ECHO_COUNT, step_count, seed)

    def compute_loss(rng: Generator, step: int) -> Tensor:
        if step % batches.steps_per_round == 0:
            sampler.start_round()
        batch, teacher_targets = batches.get_batch(step)
        transform = DihedralTransform.sample_uniformly(rng)
        with use_mixed_precision():
            output = classifier(transform.transform_maps(batch.patches))
            loss = sampler.compute_loss(batch, output.logits, step / step_count)
            if teacher_targets:
                loss = _LABEL_LOSS_WEIGHT * loss + student.distillation(output, teacher_targets, transform)
        return loss + _compute_box_loss(output, batch, transform)

    backbone = nn.ModuleList([classifier.stem, classifier.blocks])
    heads = nn.ModuleList([classifier.widen, classifier.classify, classifier.place, student.distillation])
    backbone_learning_rate = _DISTILLED_BACKBONE_LEARNING_RATE if teacher else _BACKBONE_LEARNING_RATE
    optimizer = _create_optimizer({backbone: backbone_learning_rate, heads: _HEAD_LEARNING_RATE})
    run_training_loop(
        student,
        optimizer,
        compute_loss,
        step_count=step_count,
        seed=seed,
        checkpoint_path=checkpoint_path,
        sampler_state=sampler.hardness,
    )


def train_teacher(teacher: Teacher, sampler: PatchSampler, step_count: int, seed: int, checkpoint_path: Path) -> None:
    """Fine-tune `teacher` for `step_count` steps on batches from `sampler`, resuming from `checkpoint_path`."""

    def compute_loss(rng: Generator, step: int) -> Tensor:
        sampler.start_round()
        batch = sampler.sample_batch(rng)
        return sampler.compute_loss(batch, teacher(batch.patches).logits, step / step_count)

    trainable_blocks = list(teacher.blocks)[FROZEN_BLOCK_COUNT:]
    learning_rates = {
        block: _TEACHER_LEARNING_RATE * _TEACHER_LAYER_DECAY**depth
        for depth, block in enumerate(reversed(trainable_blocks))
    }
    learning_rates[teacher.classify] = _TEACHER_HEAD_LEARNING_RATE
    run_training_loop(
        teacher,
        _create_optimizer(learning_rates),
        compute_loss,
        step_count=step_count,
        seed=seed,
        checkpoint_path=checkpoint_path,
        sampler_state=sampler.hardness,
    )


@torch.no_grad()
def _compute_teacher_targets(teacher: Teacher, patches: Tensor) -> TeacherOutput:
    """Return the output of `teacher`, with its feature maps standardised and resized to (N, 4, 4, channels)."""
    output = teacher(patches)
    feature_maps = functional.batch_norm(output.feature_maps, None, None, training=True)
    feature_maps = functional.interpolate(feature_maps, PATCH_SIZE_PIXELS // 16, mode="bilinear")
    return output._replace(feature_maps=feature_maps.permute(0, 2, 3, 1))


def _compute_box_loss(output: PatchOutput, batch: PatchBatch, transform: DihedralTransform) -> Tensor:
    """Return the weighted L1 loss on the boxes of the damage in `batch`, which was classified under `transform`."""
    target_centers = transform.transform_offsets(batch.box_offsets[:, :2])
    target_sizes = transform.transform_sizes(batch.box_offsets[:, 2:])
    errors = (output.box_offsets - torch.cat([target_centers, target_sizes], 1)).abs().mean(1)  # (N,)
    is_blast = (batch.labels == BLAST_CLASS).float()
    is_damage = (batch.labels != BACKGROUND_CLASS).float()
    weights = is_blast + _OTHER_DAMAGE_BOX_WEIGHT * is_damage
    return _BOX_LOSS_WEIGHT * (errors * weights).sum() / weights.sum()


def _create_optimizer(learning_rates: dict[nn.Module, float]) -> torch.optim.AdamW:
    groups = [{"params": module.parameters(), "lr": rate} for module, rate in learning_rates.items()]
    return torch.optim.AdamW(groups, weight_decay=0.05, fused=True)
