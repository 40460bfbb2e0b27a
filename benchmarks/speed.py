"""Every command and public function compared with a peer or a baseline, on a typical input and on ten times that.

usage: speed.py IMAGES VIDEO [JOB...]

VIDEO must be at least 128 px tall: OpenCV's HOG detector crashes on frames smaller than its window.

Inputs are made from the images in IMAGES and from VIDEO's frames. For each size, a row gives hscdet's seconds on two
threads and its speed-up over the baseline. Then come the large input's time divided by ten times the small one's, and
the speed-up from the second thread on the large input.
"""

import json
import sys
from functools import partial

import cv2
import numpy as np
import scipy.cluster.vq
import spams
import speed_inputs as inputs
from common import BARE_PROGRAM, measure_median_seconds, measure_process
from ksvd import ApproximateKSVD
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from sklearn.decomposition import PCA
from sklearn.neighbors import NearestNeighbors
from speed_inputs import IMAGES, detect_with_opencv, rng, sample_sift, write_clip, write_images
from workspace import allocate_path

import hscdet
from hscdet.datasets.tables import write_table
from hscdet.detector.suppression import Suppression, suppress_boxes
from hscdet.features.dictionary import load_dictionary
from hscdet.media.images import read_image
from hscdet.media.videos import read_frames
from hscdet.report.drawing import draw_detections
from hscdet.runtime.parallel import get_thread_count

SIFT_ATOMS = load_dictionary("sift-1024")
PERSON_FAST, PERSON, VOC = map(hscdet.load, ("person-fast", "person", "voc"))
JOBS = {}


def register_job(name, title, baseline_title):
    """Register a function that takes a size, 1 or 10, and returns the hscdet and the baseline function to time."""

    def register(prepare):
        JOBS[name] = title, baseline_title, prepare
        return prepare

    return register


@register_job("startup", "`detect` as a process, 1 image", "A bare Numba and OpenCV program")
def prepare_startup(size):
    (script := allocate_path(".py")).write_text(BARE_PROGRAM)
    command = "-m", "hscdet", "detect", *inputs.list_images(1)[:size], "--quiet"
    return lambda: measure_process(*command, "--threads", get_thread_count()), lambda: measure_process(script)


@register_job("load", "`load`, 2 classes", "`numpy.load`")
def prepare_load(size):
    VOC.select_classes(VOC.labels[: 2 * size]).save(path := allocate_path(".npz"))
    return lambda: hscdet.load(path), lambda: dict(np.load(path))


@register_job("read_dataset", "`read_dataset`, 10 images", "`cv2.imread`")
def prepare_read_dataset(size):
    rows = ([image_path, "thing", 10, 10, 90, 90] for image_path in inputs.list_images(size))
    write_table(path := allocate_path(".csv"), ["filename", "class", "xmin", "ymin", "xmax", "ymax"], rows)
    return lambda: hscdet.read_dataset(path), lambda: inputs.read_with_opencv(size)


@register_job("reading", "Reading 10 JPEGs", "`cv2.imread`")
def prepare_image_reading(size):
    return lambda: list(map(read_image, inputs.list_images(size))), lambda: inputs.read_with_opencv(size)


def prepare_feature(feature_name, size):
    image, feature = inputs.build_mosaic(size), getattr(hscdet.features, feature_name)()
    hog = cv2.HOGDescriptor(image.shape[1::-1], (16, 16), (8, 8), (8, 8), 9)
    return lambda: feature(image), lambda: hog.compute(image)


def prepare_detector(detector, size):
    image = inputs.build_mosaic(size)
    return lambda: detector.detect(image), lambda: detect_with_opencv(image)


for name in ("HOG", "HSC"):
    JOBS[name] = f"`{name}()`, 640×480", "OpenCV's HOG cells", partial(prepare_feature, name)
for name, detector in (("person-fast", PERSON_FAST), ("person", PERSON), ("voc", VOC)):
    JOBS[name] = f"`{name}`, 640×480", "OpenCV's HOG, one class", partial(prepare_detector, detector)


@register_job("classes", "`voc`, 2 classes", "`person`")
def prepare_class_subset(size):
    subset_detector = VOC.select_classes(VOC.labels[: 2 * size])
    return lambda: subset_detector.detect(IMAGES[0]), lambda: PERSON.detect(IMAGES[0])


@register_job("suppression", "Suppressing 3,000 boxes", "`cv2.dnn.NMSBoxes`")
def prepare_suppression(size):
    detections, suppression = inputs.generate_detections(3000 * size), Suppression("iou", 0.4)
    boxes, scores = detections.boxes, detections.scores
    rectangles = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    return lambda: suppress_boxes(boxes, scores, suppression), lambda: cv2.dnn.NMSBoxes(rectangles, scores, 0, 0.4)


@register_job("drawing", "Drawing 100 boxes", "OpenCV's rectangles and text")
def prepare_drawing(size):
    detections = inputs.generate_detections(100 * size)

    def draw_with_opencv():
        canvas = IMAGES[0].copy()
        for x1, y1, x2, y2 in detections.boxes.astype(int).tolist():
            cv2.rectangle(canvas, (x1, y1), (x2, y2), (255, 0, 0), 2)
            cv2.putText(canvas, "person 0.50", (x1, y1), cv2.FONT_HERSHEY_SIMPLEX, 0.5, (0, 0, 0), 1, cv2.LINE_AA)

    return lambda: draw_detections(IMAGES[0], detections), draw_with_opencv


@register_job("images", "`detect`, 10 images", "`cv2.imread` and HOG")
def prepare_image_detection(size):
    return (
        lambda: list(hscdet.detect(write_images(size), PERSON_FAST)),
        lambda: list(map(detect_with_opencv, inputs.read_with_opencv(size))),
    )


@register_job("writing", "Writing 50 frames, H.264", "`cv2.VideoWriter`, MPEG-4")
def prepare_video_writing(size):
    frames = list(read_frames(write_clip(size)))
    return lambda: inputs.write_video(frames), lambda: inputs.write_with_opencv(frame.pixels for frame in frames)


@register_job("video", "`detect --out`, 50 frames", "Decoding, HOG and `cv2.VideoWriter`")
def prepare_video_detection(size):
    def scan_frames():
        for frame in inputs.decode_clip(size):
            detect_with_opencv(frame)
            yield frame

    return (
        lambda: list(hscdet.detect(write_clip(size), PERSON_FAST, out=allocate_path())),
        lambda: inputs.write_with_opencv(scan_frames()),
    )


def prepare_train(config, size):
    dataset = inputs.build_face_variants(size)
    return lambda: hscdet.train(dataset, config=config), lambda: inputs.scan_with_opencv(dataset)


for name, config in (("train", "auto"), ("train_dpm", "auto-dpm")):
    JOBS[name] = f"`train`, `{config}`, 40 images", "One HOG scan of them", partial(prepare_train, config)


@register_job("test", "`test`, 40 images", "One HOG scan of them")
def prepare_test(size):
    dataset = inputs.build_face_variants(size)
    return lambda: hscdet.test(dataset, PERSON_FAST), lambda: inputs.scan_with_opencv(dataset)


@register_job("evaluate", "`evaluate`, 4,000 detections", "pycocotools alone")
def prepare_evaluate(size):
    dataset, path, truth = inputs.build_face_variants(size), allocate_path(".json"), COCO()
    objects = [
        {"image_id": image_id, "category_id": 1, "bbox": [x1, y1, x2 - x1, y2 - y1]}
        for image_id, sample in enumerate(dataset)
        for x1, y1, x2, y2 in sample.truth.boxes.tolist()
    ]
    detections = [objects[index] | {"score": rng.random()} for index in rng.integers(len(objects), size=4000 * size)]
    path.write_text(json.dumps(detections))
    annotations = [entry | {"id": index, "iscrowd": 0, "area": 2000} for index, entry in enumerate(objects, 1)]
    images = [{"id": image_id} for image_id in range(len(dataset))]
    truth.dataset = {"info": {}, "images": images, "annotations": annotations, "categories": [{"id": 1}]}

    def evaluate_with_pycocotools():
        truth.createIndex()
        evaluation = COCOeval(truth, truth.loadRes(str(path)), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()

    return lambda: hscdet.evaluate(dataset, path), evaluate_with_pycocotools


@register_job("show", "`show`, 640×480", "`detect`")
def prepare_show(size):
    Image.fromarray(inputs.build_mosaic(size)).save(path := allocate_path(".jpg"))
    return lambda: hscdet.show(PERSON, path, out=allocate_path()), lambda: PERSON.detect(path)


@register_job("dictionary", "`dictionary`, 20,000 patches", "`spams.trainDL`, one pass")
def prepare_dictionary(size):
    patches = np.asfortranarray(sample_sift(10)[:, :25].repeat(size, axis=0).T)
    options = {"K": 100, "lambda1": 1, "mode": 3, "iter": 40 * size, "numThreads": 2, "verbose": False}
    overrides = {"samples": 20_000 * size}
    return lambda: hscdet.dictionary(write_images(10), overrides=overrides), lambda: spams.trainDL(patches, **options)


@register_job("classify_fit", "`classify fit`, 10 images", "OpenCV's dense SIFT alone")
def prepare_classify_fit(size):
    return lambda: hscdet.classify.fit(write_images(size)), lambda: inputs.compute_opencv_sift(size)


@register_job("classify_predict", "`classify predict`, 10 images", "OpenCV's dense SIFT alone")
def prepare_classify_predict(size):
    model = hscdet.classify.fit(write_images(1))
    return lambda: list(hscdet.classify.predict(write_images(size), model)), lambda: inputs.compute_opencv_sift(size)


@register_job("classify_test", "`classify test`, 10 images", "OpenCV's dense SIFT alone")
def prepare_classify_test(size):
    model = hscdet.classify.fit(write_images(1))
    return (
        lambda: hscdet.classify.test(write_images(size), model, include_trained=True),
        lambda: inputs.compute_opencv_sift(size),
    )


@register_job("label", "`label`, 50 frames", "Decoding alone")
def prepare_label(size):
    return lambda: hscdet.label(write_clip(size)), lambda: list(map(len, inputs.decode_clip(size)))


@register_job("anomaly_fit", "`anomaly fit`, 50 frames", "Farnebäck's flow")
def prepare_anomaly_fit(size):
    return lambda: hscdet.anomaly.fit(write_clip(size)), lambda: inputs.compute_opencv_flow(size)


@register_job("anomaly_score", "`anomaly score`, 50 frames", "Farnebäck's flow")
def prepare_anomaly_score(size):
    model = hscdet.anomaly.fit(write_clip(1))
    return lambda: hscdet.anomaly.score(write_clip(size), model), lambda: inputs.compute_opencv_flow(size)


@register_job("omp", "`omp`, 2,000 SIFT", "`spams.omp`")
def prepare_omp(size):
    X, D = np.asfortranarray(sample_sift(size).T), np.asfortranarray(SIFT_ATOMS.T)
    return lambda: hscdet.sparse.omp(X.T, SIFT_ATOMS, 5), lambda: spams.omp(X, D, L=5, eps=1e-9, numThreads=2)


@register_job("lasso", "`lasso`, 2,000 SIFT", "`spams.lasso`")
def prepare_lasso(size):
    X, D = np.asfortranarray(sample_sift(size).T), np.asfortranarray(SIFT_ATOMS.T)
    return lambda: hscdet.sparse.lasso(X.T, SIFT_ATOMS, 0.15), lambda: spams.lasso(X, D, lambda1=0.15, numThreads=2)


@register_job("llc", "`llc`, 2,000 SIFT", "scikit-learn's 5 nearest atoms alone")
def prepare_llc(size):
    signals, index = sample_sift(size), NearestNeighbors(algorithm="brute").fit(SIFT_ATOMS)
    return lambda: hscdet.sparse.llc(signals, SIFT_ATOMS), lambda: index.kneighbors(signals)


@register_job("vq", "`vq`, 2,000 SIFT", "`scipy.cluster.vq`")
def prepare_vq(size):
    signals = sample_sift(size)
    return lambda: hscdet.sparse.vq(signals, SIFT_ATOMS), lambda: scipy.cluster.vq.vq(signals, SIFT_ATOMS)


@register_job("pool", "`pool`, 2,000 codes", "SciPy's sparse maximum")
def prepare_pool(size):
    codes = hscdet.sparse.omp(sample_sift(size), SIFT_ATOMS)
    return lambda: hscdet.sparse.pool(codes), lambda: codes.max(axis=0)


@register_job("k_svd", "`KSVD`, 2,000 SIFT", "`ksvd`, as many iterations")
def prepare_ksvd(size):
    learner, peer = hscdet.sparse.KSVD(256, max_iter=2), ApproximateKSVD(256, max_iter=2, transform_n_nonzero_coefs=5)
    return lambda: learner.fit(sample_sift(size)), lambda: peer.fit(sample_sift(size))


@register_job("online", "`OnlineDictionary`, 2,000 SIFT", "`spams.trainDL`, as many batches")
def prepare_online_dictionary(size):
    learner, X = hscdet.sparse.OnlineDictionary(256, max_iter=2 * size), np.asfortranarray(sample_sift(size).T)
    options = {"K": 256, "lambda1": 0.15, "batchsize": 1024, "iter": 2 * size, "numThreads": 2, "verbose": False}
    return lambda: learner.fit(sample_sift(size)), lambda: spams.trainDL(X, **options)


@register_job("sfa", "`SFA`, 2,000 SIFT", "scikit-learn's `PCA`")
def prepare_sfa(size):
    return lambda: hscdet.video.SFA(4).fit(sample_sift(size)), lambda: PCA(4).fit(sample_sift(size))


def measure_job(function, baseline):
    """Return the median seconds of `function` on two threads and on one, and of `baseline`, over about two seconds."""

    def run_with_threads(thread_count):
        hscdet.set_threads(thread_count)
        function()

    functions = {2: partial(run_with_threads, 2), 1: partial(run_with_threads, 1), "baseline": baseline}
    trial_seconds = measure_median_seconds(functions, 1, warm_up=False)
    repeats = min(int(2 / sum(trial_seconds.values())), 200)
    return measure_median_seconds(functions, repeats, warm_up=False) if repeats else trial_seconds


def main(job_names):
    cv2.setNumThreads(2)
    table_file, sys.stdout = sys.stdout, sys.stderr  # pycocotools prints its progress
    print("| Job | Baseline | Usual | Ten times | Growth | Two threads |\n|---|---|---|---|---|---|", file=table_file)
    for title, baseline_title, prepare in (JOBS[name] for name in job_names):
        (small_function, small_baseline), (large_function, large_baseline) = prepare(1), prepare(10)
        small_function()  # compiles or loads the kernels
        small, large = measure_job(small_function, small_baseline), measure_job(large_function, large_baseline)
        cells = [f"{seconds[2]:.2g} s, {seconds['baseline'] / seconds[2]:.3g}×" for seconds in (small, large)]
        cells += [f"{large[2] / small[2] / 10:.1f}", f"{large[1] / large[2]:.1f}×"]
        print(f"| {title} | {baseline_title} | {' | '.join(cells)} |", file=table_file, flush=True)


if __name__ == "__main__":
    main(sys.argv[3:] or JOBS)
